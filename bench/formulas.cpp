#include "bench/formulas.hpp"

#include <fmt/format.h>

#include <tarn/autodiff.hpp>
#include <tarn/nn/compile.hpp>
#include <tarn/nn/functions.hpp>

#include "bench/rig.hpp"

namespace tarn::bench {
namespace {

struct Formula {
  const char* name;
  /// The first ones are large, and the others have a value for each column.
  int large_inputs;
  int small_inputs;
  Tensor (*function)(const Tensors& x);
};

constexpr std::array formulas{
    Formula{"chain", 2, 1, [](const Tensors& x) { return relu(x[0] * x[2] + 1) * sigmoid(x[1]); }},
    Formula{"gelu", 1, 0, [](const Tensors& x) { return nn::gelu(x[0]); }},
    Formula{"layer_norm", 1, 2,
            [](const Tensors& x) { return nn::layer_norm(x[0], x[1].shape(), x[1], x[2]); }},
    Formula{"softmax", 1, 0, [](const Tensors& x) { return nn::softmax(x[0], -1); }}};

/// Backward, it takes the result's gradient last, and gives those of all the other inputs.
class Pass final : public nn::MultiModule {
 public:
  Pass(const Formula& formula, bool backward) : formula_(&formula), backward_(backward) {}
  std::string type() const override { return "Pass"; }

 private:
  Tensors compute_all(const Tensors& inputs) const override {
    if (!backward_) return {formula_->function(inputs)};
    return gradients(
        [&](const Tensors& x) { return (formula_->function(x) * inputs.back()).sum(); },
        {inputs.begin(), inputs.end() - 1});
  }

  const Formula* formula_;
  bool backward_;
};

int64_t bytes_of(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.type().bytes();
  return bytes;
}

}  // namespace

void time_formulas(const Device& device, DType dtype) {
  // Far more than any cache holds.
  const int64_t elements = (int64_t{device.backend().is_host() ? 128 : 512} << 20) / size_of(dtype);
  const std::unique_ptr<Rig> rig = rig_for(device);
  const Tensor values = Tensor::random({1 << 20}, device, dtype)
                            .broadcast_to({elements >> 20, 1 << 20})
                            .reshape({elements});
  const Tensors large{values, values.clone(), values.clone()};
  const Tensor from = Tensor::zeros({3 * elements}, device, dtype);
  const Tensor to = from.clone();
  for (const int64_t columns : {128, 197, 768, 4096}) {
    const auto matrix = [&](int i) {
      return large[i].slice(0, 0, elements / columns * columns).reshape({-1, columns});
    };
    for (const Formula& formula : formulas) {
      for (const bool backward : {false, true}) {
        Tensors inputs;
        for (int i = 0; i < formula.large_inputs; ++i) inputs.push_back(matrix(i));
        for (int i = 0; i < formula.small_inputs; ++i)
          inputs.push_back(Tensor::random({columns}, device, dtype, i));
        if (backward) inputs.push_back(matrix(2));
        const nn::Executable pass =
            nn::compile(Pass(formula, backward), device, {.use_graph = false});
        const int64_t bytes = bytes_of(inputs) + bytes_of(pass.forward_all(inputs));
        const double ours = rig->time([&](int) { pass.forward_all(inputs); });
        const double copy =
            rig->time([&](int) { rig->copy(to.raw_data(), from.raw_data(), bytes / 2); });
        fmt::print("{:<11} {:<5} {:5} columns  {:<9} {:9.1f} us {:5.2f} times the copy\n",
                   formula.name, to_string(dtype), columns, backward ? "backward" : "forward", ours,
                   ours / copy);
      }
    }
  }
}

}  // namespace tarn::bench
