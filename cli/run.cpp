#include <fmt/format.h>

#include <csignal>
#include <tarn/nn/containers.hpp>
#include <tarn/nn/pool_module.hpp>
#include <tarn/nn/weights.hpp>

#include "cli/run_files.hpp"
#include "core/src/files/file.hpp"

namespace tarn::cli {
namespace {

void give_weights(nn::ModelFile& file, const Options& options) {
  nn::Module& model = *file.model;
  if (!options.weights.empty()) return file.load_weights(options.weights);
  if (options.random_weights) return nn::randomize_weights(model, *options.random_weights);
  if (!model.parameters().empty()) {
    throw InvalidArgument(
        fmt::format("{}: the model has parameters but no weights; pass --weights FILE, or "
                    "--random-weights SEED",
                    options.model));
  }
}

/// The narrowest type that holds every value of both.
DType wider(DType a, DType b) {
  if (a == b) return a;
  return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
}

const nn::PoolModule& only_pool(const nn::Module& model) {
  if (dynamic_cast<const nn::Sequential*>(&model) != nullptr && model.children().size() == 1)
    return only_pool(*model.children()[0]);
  const auto* pool = dynamic_cast<const nn::PoolModule*>(&model);
  if (pool == nullptr)
    throw InvalidArgument("--indices needs a model that is one max pooling layer");
  return *pool;
}

}  // namespace

void run(const Options& options) {
  // As errors rather than signals, a closed pipe and a size limit get a message.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  nn::ModelFile file = nn::ModelFile::load(options.model, options.type);
  nn::Module& model = *file.model;
  const Device device(options.backend.empty() ? "cpu" : options.backend);
  RunFiles files(options, file);

  Tensor x = files.read_input();
  const DType input_type = is_floating(x.dtype()) ? x.dtype() : DType::f32;
  const DType usual_type = model.parameters().empty() ? input_type : DType::f32;
  const DType dtype = options.dtype.empty() ? usual_type : parse_dtype(options.dtype);
  const auto prepared = [&](const Tensor& tensor) {
    return tensor.to(dtype).to(options.format_or(x.memory_format())).to(device);
  };
  x = prepared(x);
  const Tensor dy =
      options.grad_output.empty() ? Tensor() : prepared(files.read_array(options.grad_output));
  // Weights stay as exact as their file until batch norm has been folded into them.
  if (dtype == DType::f64) model.to(dtype);
  give_weights(file, options);

  Tensor y, indices, dx;
  in_file(options.model, [&] {
    if (!options.indices.empty()) {
      const nn::WithIndices result = only_pool(model).forward_with_indices(x);
      y = result.values;
      indices = result.indices;
    }
    if (dy.defined()) {
      model.to(dtype);
      model.to(device);
      nn::Saved saved;
      y = model.forward(x, saved);
      dx = model.backward(saved, dy);
    }
    if (y.defined() && !options.profile) return;
    const nn::Executable compiled = nn::compile(
        model, device, x.type(), {.allow_tf32 = options.allow_tf32, .use_graph = false});
    y = compiled.forward(x);
    if (!options.profile) return;
    nn::Summary summary = nn::summarize(model, x.shape(), dtype);
    summary.add_steps(compiled.profile(x));
    print(summary, options);
  });

  // A result in another type than the one computed in was the model's own choice.
  const auto as_written = [&](const Tensor& result) {
    return result.to(Device()).to(result.dtype() == dtype ? wider(input_type, dtype)
                                                          : result.dtype());
  };
  files.write(options.output, as_written(y));
  if (indices.defined()) files.write(options.indices, indices.to(Device()));
  if (dx.defined()) files.write(options.grad_input, as_written(dx));
  files.commit();
}

}  // namespace tarn::cli
