#include "bench/network.hpp"

#include <fmt/format.h>

#include <tarn/nn/compile.hpp>
#include <tarn/nn/model_file.hpp>
#include <tarn/nn/weights.hpp>

#include "bench/rig.hpp"
#include "core/src/text.hpp"

namespace tarn::bench {

void time_network(const NetworkOptions& options, const Device& device, DType dtype) {
  nn::ModelFile file = nn::ModelFile::load(options.model);
  if (!file.input_shape || file.input_shape->empty())
    throw InvalidArgument("the model file needs an input_shape");
  Shape shape = *file.input_shape;
  shape[0] = options.batch;
  nn::randomize_weights(*file.model, 0);
  const nn::Executable network =
      nn::compile(*file.model, device, {shape, dtype}, {.allow_tf32 = options.allow_tf32});

  std::vector<Tensor> inputs;
  inputs.reserve(rotation);
  for (int set = 0; set < rotation; ++set)
    inputs.push_back(Tensor::random(shape, device, dtype, set));
  const double microseconds = wall_time([&](int set) { network.forward(inputs[set]); }, device, 1);
  fmt::print(R"({{"model": {}, "batch": {}, "dtype": "{}", "us": {:.1f}, "workspace_bytes": {}}})"
             "\n",
             json_string(options.model), options.batch, to_string(dtype), microseconds,
             network.workspace_bytes());
}

}  // namespace tarn::bench
