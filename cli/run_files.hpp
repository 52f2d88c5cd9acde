#pragma once

#include <list>
#include <tarn/files.hpp>
#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"

namespace tarn::cli {

/// The tensors that one `tarn run` reads and writes, in the axis order that its options give.
class RunFiles {
 public:
  /// Opens the outputs, so that a bad path fails before any work.
  RunFiles(const Options& options, const nn::ModelFile& model);

  /// A .npy file or a picture.
  Tensor read_input() const;
  Tensor read_array(const std::string& path) const;

  void write(const std::string& path, const Tensor& tensor);
  /// Only now do the outputs replace what was there.
  void commit();

 private:
  /// The NCHW axis at each position of a file of that rank.
  std::vector<int> file_order(int rank) const;

  const Options& options_;
  const nn::ModelFile& model_;
  std::list<PendingFile> outputs_;
};

}  // namespace tarn::cli
