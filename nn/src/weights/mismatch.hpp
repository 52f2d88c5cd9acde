#pragma once

#include "tarn/files.hpp"

namespace tarn::nn {

/// How the given tensors differ from those that a model wants.
class Mismatch {
 public:
  Mismatch(const NamedTensors& wanted, const NamedTensors& given);

  std::size_t count() const { return missing_.size() + unexpected_.size() + unfit_.size(); }
  /// At most 20 lines.
  std::string report() const;

 private:
  std::vector<std::string> missing_, unexpected_, unfit_;
  bool only_names_differ_ = false;
};

}  // namespace tarn::nn
