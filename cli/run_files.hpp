#pragma once

#include <list>
#include <tarn/files.hpp>
#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"

namespace tarn::cli {

/// The tensors that one `tarn run` reads and writes, in the axis order that its options give.
class RunFiles {
 public:
  /// Checks the outputs, so that a bad path fails before any work.
  RunFiles(const Options& options, const nn::ModelFile& model);

  /// A .npy file or a picture. It comes first, because it settles where the channels are.
  Tensor read_input();
  Tensor read_array(const std::string& path) const;

  void write(const std::string& path, const Tensor& tensor);
  /// Only now do the outputs replace what was there.
  void commit();

 private:
  /// The NCHW axis at each position of a file of that rank.
  std::vector<int> file_order(int rank) const;
  Tensor from_file_order(const Tensor& stored) const;

  const Options& options_;
  const nn::ModelFile& model_;
  std::list<PendingFile> outputs_;
  /// The axis that files have last, if they are not in NCHW order.
  std::optional<int> channel_axis_;
  bool input_is_integer_ = false;
};

}  // namespace tarn::cli
