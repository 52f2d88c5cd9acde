#include "cli/train/dry_run.hpp"

#include <fmt/format.h>

#include "cli/input_types.hpp"
#include "core/src/files/file.hpp"
#include "core/src/graph/trace.hpp"
#include "nn/src/compile/differentiation.hpp"
#include "nn/src/modules/batch_share.hpp"
#include "nn/src/train/parameter_groups.hpp"

namespace tarn::cli {
namespace {

std::vector<TensorType> types_for(const Tensors& sample, int64_t count) {
  std::vector<TensorType> types;
  for (const Tensor& tensor : sample)
    types.emplace_back(TensorType{tensor.shape(), tensor.dtype()}).shape[0] = count;
  return types;
}

DryRun trace_share(const nn::Dataset& samples, int64_t count, int64_t batch, const DataUse& use,
                   bool with_loss) {
  const nn::Module& model = *use.file.model;
  const nn::Batch sample = samples.sample(0, 0);
  const DType dtype = use.options.dtype == "f64" ? DType::f64 : DType::f32;
  const nn::Parameters parameters = model.parameters();
  const auto inputs = input_types(model, types_for(sample.inputs, count), dtype);

  Trace trace(Device(), false);
  const Tensor unknown = trace.input({{}, DType::i64});
  const nn::BatchShare share({.ranks = use.ranks,
                              .samples = count,
                              .is_one_sample = batch == 1,
                              .syncs_batch_norm = use.sync_batch_norm,
                              .before = unknown,
                              .total = unknown});
  nn::Differentiation::Arguments arguments;
  if (use.is_training) arguments.key = trace.input({{}, DType::i64});
  DryRun types;
  for (const TensorType& type : inputs) {
    arguments.inputs.push_back(trace.input(type));
    types.inputs.push_back(type.dtype);
  }
  for (const auto& [path, parameter] : parameters)
    arguments.values.push_back(trace.input({parameter->value.shape(), dtype}));
  for (const TensorType& type : types_for(sample.targets, count))
    arguments.targets.push_back(trace.input(type));
  const nn::Loss loss = with_loss ? use.recipe.loss_function()
                                  : [](const Tensors&, const Tensors&) { return Tensor(); };
  nn::Differentiation function{model, loss, parameters};
  for (const nn::Treatment& own : nn::treatments(model, use.recipe.groups, 0))
    function.frozen.push_back(own.is_frozen);

  in_file(use.options.model, [&] {
    for (const Tensor& output : function.forward(arguments).outputs)
      types.outputs.push_back(output.type());
  });
  return types;
}

bool works_with_shared_statistics(const nn::Dataset& samples, int64_t count, int64_t batch,
                                  DataUse use, bool with_loss) try {
  use.sync_batch_norm = true;
  trace_share(samples, count, batch, use, with_loss);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

DryRun dry_run(const nn::Dataset& samples, int64_t batch, const DataUse& use, bool with_loss) {
  const int ranks = use.ranks.count();
  const auto of_share = [&](int64_t count) {
    if (count == batch) return trace_share(samples, count, batch, use, with_loss);
    return at_place(
        fmt::format("one of the {} ranks gets {} of a batch's {} samples", ranks, count, batch),
        [&] {
          try {
            return trace_share(samples, count, batch, use, with_loss);
          } catch (const InvalidArgument& error) {
            if (!works_with_shared_statistics(samples, count, batch, use, with_loss)) throw;
            throw InvalidArgument(error.what() + std::string("; --sync-batch-norm would allow it"));
          }
        });
  };
  if (batch > ranks && batch % ranks != 0) of_share(batch / ranks);
  return of_share(ceil_div(batch, ranks));
}

}  // namespace tarn::cli
