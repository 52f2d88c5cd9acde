#pragma once

#include <map>

#include "core/src/files/file.hpp"
#include "nn/src/onnx/message.hpp"

namespace tarn::nn::onnx {

/// From ONNX's number for a type. Throws Unsupported for one that tensors cannot hold.
DType dtype_numbered(int64_t number);

/// A model's file, and the files of weights beside it.
class Files {
 public:
  explicit Files(std::filesystem::path path);

  Message model() const { return Message(bytes_); }
  /// From a TensorProto within the model.
  Tensor tensor(const Message& message);

 private:
  struct External {
    BinaryReader reader;
    /// Tensors may share a range, but not overlap, so that together they are no larger than it.
    int64_t unread;
    std::map<std::pair<int64_t, TensorType>, Tensor> tensors{};
  };

  Tensor external(const Message& message, const TensorType& type);

  std::filesystem::path path_;
  /// Weights are read through this, so that the mapping's pages never count as memory too.
  BinaryReader reader_;
  Tensor mapping_;
  std::string_view bytes_;
  std::map<std::filesystem::path, External> externals_;
};

}  // namespace tarn::nn::onnx
