// Lets TARN_CUDA_TUNE override a design.

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <sstream>

#include "backends/cuda/pool/design.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda::pool {
namespace {

/// Says whether the setting is known and in range.
bool apply(std::string_view key, int64_t value, Design& design, const Task& task) {
  if (value < 1 || value > 1024) return false;
  if (key == "tile_height" || key == "tile_width") {
    const int axis = key == "tile_height" ? height : width;
    const bool has_tile = design.unrolls_windows() ? !task.is_unit(axis)
                                                   : !design.scatters() && design.tile[axis] > 1;
    if (has_tile) design.tile[axis] = round_up(value, design.tile_step(task, axis));
  } else if (key == "threads") {
    if (design.team_size() == 1) design.threads = round_up(value, 32);
  } else if (key == "shared_kib") {
    if (design.shared_bytes > 0) design.shared_bytes = value * 1024;
  } else if (key == "registers") {
    design.registers = value;
  } else {
    return false;
  }
  return true;
}

}  // namespace

Design tuned(Design design, const Task& task, const Gpu& gpu) {
  const char* text = std::getenv("TARN_CUDA_TUNE");
  if (text == nullptr) return design;
  std::istringstream settings(text);
  for (std::string setting; settings >> setting;) {
    const std::string key = setting.substr(0, setting.find('='));
    const char* end = setting.data() + setting.size();
    int64_t value = 0;
    const bool has_number =
        key != setting && std::from_chars(&setting[key.size() + 1], end, value).ptr == end;
    if (!has_number || !apply(key, value, design, task)) {
      throw InvalidArgument(
          fmt::format("TARN_CUDA_TUNE has \"{}\"; set tile_height, tile_width, threads, shared_kib "
                      "or registers to a number from 1 to 1024, as in \"threads=128\"",
                      setting));
    }
  }
  if (!is_viable(design, task, gpu)) {
    throw InvalidArgument(fmt::format(
        "TARN_CUDA_TUNE is \"{}\", which is too large for the design {}", text, design.name(task)));
  }
  return design;
}

}  // namespace tarn::cuda::pool
