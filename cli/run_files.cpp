#include "cli/run_files.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <tarn/arrange.hpp>
#include <tarn/math.hpp>
#include <tarn/nn/pool_module.hpp>

#include "core/src/files/file.hpp"
#include "nn/src/model_file/pictures.hpp"

namespace tarn::cli {
namespace {

namespace fs = std::filesystem;

std::string extension(const fs::path& path) { return lower_case(path.extension().string()); }

bool names_picture(const fs::path& path) {
  const std::string end = extension(path);
  return end == ".png" || end == ".jpg" || end == ".jpeg";
}

bool holds_picture(const fs::path& path) {
  if (kind_of(path) == FileKind::picture) return true;
  return in_file_of(FileKind::npy, path, [&] {
    BinaryReader file(path);
    const std::string start = file.read(std::min<int64_t>(file.remaining(), 4), "its start");
    if (start != "\x93NUM" && !start.starts_with("PK"))
      throw InvalidArgument("it is not a .npy file, or a PNG, JPEG or WebP picture");
    return false;
  });
}

/// Of the first layer that has spatial axes, or 0.
int spatial_rank(const nn::Module& module) {
  if (const auto* pool = dynamic_cast<const nn::PoolModule*>(&module)) return pool->rank();
  // As in "Conv2d".
  if (const std::string type = module.type();
      module.children().empty() &&
      (type.ends_with("1d") || type.ends_with("2d") || type.ends_with("3d")))
    return type.end()[-2] - '0';
  for (const nn::AnyModule& child : module.children()) {
    if (const int rank = spatial_rank(*child)) return rank;
  }
  return 0;
}

/// A batch of 8-bit pictures, each prepared as a picture file would be.
Tensor as_pictures(const Tensor& array, const nn::PictureSettings& settings) {
  const nn::Arrays pictures(Tensors{array.shape().rank() == 3 ? array.unsqueeze(1) : array},
                            Tensors(), {.picture = settings});
  Tensors prepared;
  for (int64_t i = 0; i < pictures.size(); ++i) prepared.push_back(pictures.sample(i, 0).inputs[0]);
  return concat(prepared, 0);
}

/// An imported model may take its pictures with the channels last, or as bytes.
Tensor as_declared(const Tensor& picture, const nn::Module& model) {
  const std::optional<int> axis = nn::declared_channel_axis(model);
  const Tensor arranged = axis == 3 ? picture.permute({0, 2, 3, 1}) : picture;
  return axis && model.declared_inputs()[0].dtype == DType::u8 ? round(arranged * 255).to(DType::u8)
                                                               : arranged;
}

/// Values that were bytes become whole again. Finer ones stay as they are, and are refused later.
Tensor from_0_to_255(const Tensor& picture) {
  const Tensor scaled = picture * 255;
  return where(abs(scaled - round(scaled)) < 1e-3, round(scaled), scaled);
}

}  // namespace

std::vector<std::string> in_order(std::string_view option, const std::vector<std::string>& given,
                                  const std::vector<std::string>& names) {
  std::vector<std::string> paths;
  std::vector<std::string> unnamed;
  for (const std::string& text : given) {
    // A name from an ONNX file may hold a slash itself.
    const bool is_named = std::ranges::count(names, text.substr(0, text.find('='))) > 0;
    const std::size_t end = text.find_first_of(is_named ? "=" : "=/");
    if (names.empty() || end == std::string::npos || text[end] == '/') {
      unnamed.push_back(text);
      continue;
    }
    const std::size_t position = std::ranges::find(names, text.substr(0, end)) - names.begin();
    paths.resize(std::max(paths.size(), position + 1));
    if (position == names.size() || !paths[position].empty() || end + 1 == text.size()) {
      throw InvalidArgument(
          fmt::format("{} {}: the model has the names {}; give each one file, or start a path that "
                      "holds = with ./",
                      option, printable(text), printable(fmt::to_string(fmt::join(names, ", ")))));
    }
    paths[position] = text.substr(end + 1);
  }
  for (const std::string& path : unnamed) {
    const auto free = std::ranges::find(paths, "");
    (free == paths.end() ? paths.emplace_back() : *free) = path;
  }
  return paths;
}

RunFiles::RunFiles(const Options& options, const nn::ModelFile& model)
    : options_(options),
      model_(model),
      inputs_(in_order("--input", options.inputs, model.model->input_names())),
      outputs_(in_order("--output", options.outputs, model.model->output_names())),
      grad_outputs_(in_order("--grad-output", options.grad_outputs, model.model->output_names())),
      grad_inputs_(in_order("--grad-input", options.grad_inputs, model.model->input_names())) {
  // An imported model may have no inputs at all.
  if (inputs_.empty() && model.model->type() != "ONNX")
    throw InvalidArgument("--input is required");
  inputs_.resize(std::max(inputs_.size(), model.model->declared_inputs().size()));
  if (const auto gap = std::ranges::find(inputs_, ""); gap != inputs_.end())
    throw InvalidArgument("the input " +
                          in_quotes(model.model->input_names().at(gap - inputs_.begin())) +
                          " needs an --input");
  if (!grad_outputs_.empty() && grad_inputs_.empty() && options.grad_weights.empty())
    throw InvalidArgument("--grad-output requires --grad-input or --grad-weights");
  if (grad_inputs_.size() > inputs_.size())
    throw InvalidArgument("there are more --grad-input files than inputs");
  for (const std::string& path : outputs_) reserve(path, {".npy", ".png", ".jpg", ".jpeg"});
  for (const std::string& path : grad_inputs_) reserve(path, {".npy"});
  reserve(options.indices, {".npy"});
  reserve(options.grad_weights, {".safetensors"});
}

void RunFiles::reserve(const std::string& path,
                       std::initializer_list<std::string_view> extensions) {
  if (path.empty()) return;
  const PendingFile& file = pending_.emplace_back(path);
  in_file(path, [&] {
    if (!extension(path).empty() && std::ranges::count(extensions, extension(path)) == 0)
      throw InvalidArgument(extensions.size() > 1
                                ? "the output is written as .npy, .png or .jpg"
                                : fmt::format("this is written as {}", *extensions.begin()));
    std::error_code ignored;
    const auto place_of = [&](const PendingFile& some) {
      return fs::weakly_canonical(fs::absolute(some.target()), ignored);
    };
    const fs::path place = place_of(file);
    if (fs::is_character_file(place, ignored)) return;
    if (std::ranges::count(pending_, place, place_of) > 1)
      throw InvalidArgument("two outputs have this path; give each its own");
    if (fs::equivalent(place, options_.model, ignored) ||
        fs::equivalent(place, options_.weights, ignored))
      throw InvalidArgument("this is the model or its weights; give the output a path of its own");
  });
}

PendingFile& RunFiles::pending(const std::string& path) {
  return *std::ranges::find(pending_, fs::path(path), &PendingFile::path);
}

std::vector<int> RunFiles::file_order(int rank) const {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (channel_axis_ && *channel_axis_ < rank) {
    const auto channels = order.begin() + *channel_axis_;
    std::rotate(channels, channels + 1, order.end());
  }
  return order;
}

Tensors RunFiles::read_inputs() {
  Tensors inputs;
  for (const std::string& path : inputs_) {
    const bool is_picture = holds_picture(path);
    const Tensor stored = is_picture ? model_.load_picture(path) : load_npy(path);
    if (inputs.empty()) {
      // With one axis more than are pooled there are channels but no batch, and with none, neither.
      int spatial = spatial_rank(*model_.model);
      if (spatial == 0 && std::ranges::any_of(outputs_, names_picture)) spatial = 2;
      input_is_integer_ = !is_floating(stored.dtype());
      const int leading = stored.shape().rank() - spatial;
      if (options_.axes == "nhwc" && leading > 0)
        channel_axis_ = leading == 1 && spatial > 0 ? 0 : 1;
    }
    inputs.push_back(is_picture ? as_declared(stored, *model_.model) : from_file_order(stored));
    if (is_picture && in_bytes() && is_floating(inputs.back().dtype()))
      inputs.back() = from_0_to_255(inputs.back());
  }
  if (model_.picture.arrays && inputs.at(0).dtype() == DType::u8) {
    inputs[0] = in_file(inputs_[0], [&] { return as_pictures(inputs[0], model_.picture); });
    input_is_integer_ = false;
  }
  return inputs;
}

Tensors RunFiles::read_grad_outputs() const {
  Tensors gradients;
  for (const std::string& path : grad_outputs_)
    gradients.push_back(path.empty() ? Tensor() : from_file_order(load_npy(path)));
  return gradients;
}

Tensor RunFiles::from_file_order(const Tensor& stored) const {
  const std::vector<int> order = file_order(stored.shape().rank());
  std::vector<int> inverse(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int>(i);
  return stored.permute(inverse);
}

void RunFiles::write_outputs(const Tensors& outputs) {
  // Only a name shows that leaving an output out is meant.
  const bool picks = std::ranges::none_of(options_.outputs, [&](const std::string& text) {
    return std::ranges::count(outputs_, text) > 0;
  });
  if (outputs_.size() > outputs.size() || (!picks && options_.outputs.size() < outputs.size()))
    throw InvalidArgument(
        fmt::format("{}: the model's outputs number {}, but the --output files {}",
                    printable(options_.model), outputs.size(), options_.outputs.size()));
  for (std::size_t i = 0; i < outputs_.size(); ++i) write(outputs_[i], outputs[i]);
}

void RunFiles::write_grad_inputs(const Tensors& gradients) {
  for (std::size_t i = 0; i < grad_inputs_.size(); ++i) {
    if (!grad_inputs_[i].empty() && !gradients[i].defined())
      throw InvalidArgument(printable(inputs_[i]) +
                            ": the model takes it as integers or bools, so it has no gradient");
    write(grad_inputs_[i], gradients[i]);
  }
}

void RunFiles::write_grad_weights(const NamedTensors& gradients) {
  if (!options_.grad_weights.empty()) write_safetensors(pending(options_.grad_weights), gradients);
}

void RunFiles::write(const std::string& path, const Tensor& tensor) {
  if (path.empty()) return;
  PendingFile& file = pending(path);
  if (!names_picture(path))
    return write_npy(file, tensor.permute(file_order(tensor.shape().rank())));
  // Whether white is 1, 255 or 65,535 is anyone's guess, and clamping would leave nothing else.
  if (input_is_integer_ && !in_bytes() &&
      std::ranges::any_of(tensor.to_vector(), [](float value) { return value > 1; })) {
    throw InvalidArgument(printable(inputs_[0]) +
                          ": it holds integers, but pictures are written from values in 0..1; "
                          "divide it by 255, or write .npy");
  }
  write_picture(file, tensor);
}

void RunFiles::commit() {
  for (PendingFile& file : pending_) file.commit();
}

}  // namespace tarn::cli
