#pragma once

#include <list>
#include <tarn/files.hpp>
#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"

namespace tarn::cli {

/// Puts each `name=path` at its name's position, and the other paths at the free ones, in order.
std::vector<std::string> in_order(std::string_view option, const std::vector<std::string>& given,
                                  const std::vector<std::string>& names);

/// The tensors that one `tarn run` reads and writes, in the axis order that its options give.
class RunFiles {
 public:
  /// Checks the outputs, so that a bad path fails before any work.
  RunFiles(const Options& options, const nn::ModelFile& model);

  /// .npy files or pictures. They come first, because they settle where the channels are.
  Tensors read_inputs();
  const std::string& input_path(std::size_t position) const { return inputs_.at(position); }
  /// Undefined for an output that has none.
  Tensors read_grad_outputs() const;

  void write_outputs(const Tensors& outputs);
  void write_grad_inputs(const Tensors& gradients);
  void write_grad_weights(const NamedTensors& gradients);
  void write(const std::string& path, const Tensor& tensor);
  /// Only now do the outputs replace what was there.
  void commit();

 private:
  /// In the model's order. An empty one was not given.
  using Paths = std::vector<std::string>;

  /// Whether pictures run from 0 to 255, and not to 1.
  bool in_bytes() const { return options_.chosen_type() == DType::u8; }
  void reserve(const std::string& path, std::initializer_list<std::string_view> extensions);
  PendingFile& pending(const std::string& path);
  /// The NCHW axis at each position of a file of that rank.
  std::vector<int> file_order(int rank) const;
  Tensor from_file_order(const Tensor& stored) const;

  const Options& options_;
  const nn::ModelFile& model_;
  Paths inputs_, outputs_, grad_outputs_, grad_inputs_;
  std::list<PendingFile> pending_;
  /// The axis that files have last, if they are not in NCHW order.
  std::optional<int> channel_axis_;
  bool input_is_integer_ = false;
};

}  // namespace tarn::cli
