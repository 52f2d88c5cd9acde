// The commands that run nothing.

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <iostream>
#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"
#include "cli/input_types.hpp"
#include "core/src/files/file.hpp"

namespace tarn::cli {
namespace {

/// Takes `1,3,224,224`, and also `1x3x224x224` and `[1, 3, 224, 224]`.
Shape parse_shape(std::string_view text) {
  const auto skip = [&](std::size_t at, const char* these) {
    return std::min(text.find_first_not_of(these, at), text.size());
  };
  Shape shape;
  std::size_t at = skip(0, "[( ");
  do {
    const auto parsed =
        std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
    if (parsed.ec != std::errc{} || shape.back() < 0) {
      throw InvalidArgument(fmt::format(
          "--input-shape {} is not a shape; write it like 1,3,224,224", in_quotes(text)));
    }
    at = skip(parsed.ptr - text.data(), " ");
    if (at < text.size() && (text[at] == ',' || text[at] == 'x')) at = skip(at + 1, " ");
  } while (skip(at, "]) ") < text.size());
  return shape;
}

}  // namespace

void print(const nn::Summary& summary, const Options& options) {
  using enum nn::Summary::Format;
  const bool colour = isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  std::cout << summary.to_string({options.format == "json"       ? json
                                  : options.format == "markdown" ? markdown
                                                                 : table,
                                  options.depth, colour});
}

void summary(const Options& options) {
  const nn::ModelFile file = nn::ModelFile::load(options.model, options.type);
  if (options.format == "tree") {
    std::cout << to_string(*file.model, options.depth) << '\n';
    return;
  }
  const bool guesses = options.input_shapes.empty() && !file.input_shape;
  std::vector<Shape> shapes;
  if (options.input_shapes.empty()) shapes = usual_shapes(file);
  for (const std::string& text : options.input_shapes) shapes.push_back(parse_shape(text));
  const std::optional<Device> device =
      options.backend.empty() ? std::nullopt : std::optional(Device(options.backend));
  in_file(options.model, [&] {
    if (shapes.empty())
      throw InvalidArgument(
          "it has no input_shape; pass --input-shape, or --format tree, which needs none");
    const std::vector<TensorType> inputs =
        types_for_shapes(*file.model, shapes, options.chosen_type(),
                         options.format_or(MemoryFormat::channels_first));
    nn::Summary result = nn::summarize_all(*file.model, inputs);
    if (device && result.error.empty())
      result.add_steps(
          nn::plan_steps_all(*file.model, *device, inputs, {.allow_tf32 = options.allow_tf32}));
    print(result, options);
    if (!result.error.empty())
      throw InvalidArgument(
          result.error +
          (guesses ? "\nIts free axes were given a length of 1; pass --input-shape." : ""));
  });
}

void backends() {
  for (const std::string& name : Device::names()) {
    try {
      std::cout << fmt::format("{:<10} available    {}\n", name, Device(name).description());
    } catch (const Unsupported& error) {
      const std::string_view message = error.what();
      std::cout << fmt::format("{:<10} unavailable  {}\n", name,
                               message.substr(message.find(": ") + 2));
    }
  }
}

}  // namespace tarn::cli
