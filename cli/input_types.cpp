#include "cli/input_types.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tarn/nn/tensor_layers.hpp>

#include "nn/src/compile/traced_model.hpp"

namespace tarn::cli {
namespace {

constexpr std::size_t most_choices = 8;

bool casts_to_integers(const nn::Module& module) {
  const auto* cast = dynamic_cast<const nn::PlainLayer<nn::CastConfig>*>(&module);
  if (cast != nullptr) return !is_floating(parse_dtype(cast->config().dtype));
  return std::ranges::any_of(module.children(),
                             [](const nn::AnyModule& child) { return casts_to_integers(*child); });
}

}  // namespace

std::vector<TensorType> input_types(const nn::Module& model, const std::vector<TensorType>& stored,
                                    DType dtype) {
  // A lone bool tensor is a picture, but beside others it is a mask.
  const auto is_likely_kept = [&](DType own) {
    return casts_to_integers(model) || (own == DType::boolean && stored.size() > 1);
  };
  // Each bit of `surprises` goes against the likely choice for one input that has a choice.
  const auto chosen = [&](unsigned surprises) {
    std::vector<TensorType> types = stored;
    for (TensorType& type : types) {
      if (is_floating(type.dtype) ||
          is_likely_kept(type.dtype) == (std::exchange(surprises, surprises >> 1) % 2 != 0))
        type.dtype = dtype;
    }
    return types;
  };
  const std::size_t choices = std::ranges::count_if(
      stored, [](const TensorType& type) { return !is_floating(type.dtype); });
  if (choices == 0) return chosen(0);
  std::vector<unsigned> order(std::size_t{1} << std::min(choices, most_choices));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [](unsigned surprises) { return std::pair(std::popcount(surprises), surprises); });
  // If none fits, the one that gets furthest has the error that the user needs to see.
  std::pair<std::size_t, unsigned> furthest;
  for (const unsigned surprises : order) {
    const nn::TracedModel traced(model, chosen(surprises), Device(), false);
    if (!traced.error) return chosen(surprises);
    if (traced.calls.size() > furthest.first) furthest = {traced.calls.size(), surprises};
  }
  return chosen(furthest.second);
}

}  // namespace tarn::cli
