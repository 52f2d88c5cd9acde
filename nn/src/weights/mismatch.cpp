#include "nn/src/weights/mismatch.hpp"

#include <fmt/format.h>

#include <set>

#include "core/src/text.hpp"

namespace tarn::nn {
namespace {

constexpr std::size_t most_shown = 4;

std::string describe(const std::string& path, const Tensor& tensor) {
  return shortened(path) + " " + to_string(tensor.shape());
}

std::string some_of(const std::vector<std::string>& lines) {
  std::string text;
  for (std::size_t i = 0; i < std::min(lines.size(), most_shown); ++i) text += "\n  " + lines[i];
  if (lines.size() > most_shown)
    text += fmt::format("\n    and {} more", lines.size() - most_shown);
  return text;
}

}  // namespace

Mismatch::Mismatch(const NamedTensors& wanted, const NamedTensors& given) {
  std::multiset<Shape> missing_shapes;
  std::multiset<Shape> unexpected_shapes;
  for (const auto& [path, tensor] : wanted) {
    const auto found = given.find(path);
    if (found == given.end()) {
      missing_.push_back("missing: " + describe(path, tensor));
      missing_shapes.insert(tensor.shape());
    } else if (found->second.shape() != tensor.shape()) {
      unfit_.push_back(fmt::format("misshapen: {} has shape {}, but must have {}", shortened(path),
                                   to_string(found->second.shape()), to_string(tensor.shape())));
    } else if (!is_floating(found->second.dtype())) {
      unfit_.push_back(fmt::format("not floating-point: {} holds integers", shortened(path)));
    }
  }
  for (const auto& [path, tensor] : given) {
    // Counters, masks and tables of positions are no parameters.
    if (wanted.contains(path) || !is_floating(tensor.dtype()) ||
        ("." + path).ends_with(".num_batches_tracked"))
      continue;
    unexpected_.push_back("unexpected: " + describe(path, tensor));
    unexpected_shapes.insert(tensor.shape());
  }
  only_names_differ_ = unfit_.empty() && missing_shapes == unexpected_shapes;
}

std::string Mismatch::report() const {
  return fmt::format(
      "the weights do not fit the model ({} missing, {} unexpected, {} of another shape or "
      "type):{}{}{}{}",
      missing_.size(), unexpected_.size(), unfit_.size(), some_of(missing_), some_of(unexpected_),
      some_of(unfit_),
      only_names_differ_
          ? "\nThe shapes match, and only the names differ. Map them with \"rename\" in the "
            "model\nfile's \"checkpoint\", or with the last argument of load_weights."
          : "");
}

}  // namespace tarn::nn
