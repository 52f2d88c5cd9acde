#pragma once

#include <filesystem>

#include "tarn/nn/module.hpp"

namespace tarn::nn {

/// An ONNX model with its weights, whose paths are their names in the file. It throws Unsupported
/// for a model that Tarn cannot run, and InvalidArgument for a broken file. See docs/onnx.md.
AnyModule load_onnx(const std::filesystem::path& path);

/// The operators that it imports, as a table in Markdown.
std::string onnx_reference();

}  // namespace tarn::nn
