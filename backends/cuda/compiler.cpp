#include "backends/cuda/compiler.hpp"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "backends/cuda/imports.hpp"
#include "core/src/files/disk_cache.hpp"
#include "tarn/error.hpp"

namespace tarn::cuda {
namespace {

constexpr Library nvrtc{"nvrtc", CUDART_VERSION / 1000};
TARN_IMPORT(nvrtc, nvrtcAddNameExpression);
TARN_IMPORT(nvrtc, nvrtcCompileProgram);
TARN_IMPORT(nvrtc, nvrtcCreateProgram);
TARN_IMPORT(nvrtc, nvrtcDestroyProgram);
TARN_IMPORT(nvrtc, nvrtcGetCUBIN);
TARN_IMPORT(nvrtc, nvrtcGetCUBINSize);
TARN_IMPORT(nvrtc, nvrtcGetErrorString);
TARN_IMPORT(nvrtc, nvrtcGetLoweredName);
TARN_IMPORT(nvrtc, nvrtcGetNumSupportedArchs);
TARN_IMPORT(nvrtc, nvrtcGetPTX);
TARN_IMPORT(nvrtc, nvrtcGetPTXSize);
TARN_IMPORT(nvrtc, nvrtcGetProgramLog);
TARN_IMPORT(nvrtc, nvrtcGetProgramLogSize);
TARN_IMPORT(nvrtc, nvrtcGetSupportedArchs);
TARN_IMPORT(nvrtc, nvrtcVersion);

struct DeviceFile {
  const char* name;
  const char* text;
};

constexpr auto device_files = std::to_array<DeviceFile>({
#include "device_files.inc"
});

/// Only an explicit fma fuses, so that results do not depend on what the optimiser saw.
constexpr std::array common_options{"-std=c++20", "-default-device", "-minimal", "-fmad=false"};

std::atomic<std::int64_t> compiled = 0;

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) {
    throw Error(fmt::format("NVRTC failed: {}", nvrtcGetErrorString(status)));
  }
}

auto create_program(const Source& source) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const DeviceFile& file : device_files) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  const std::string unit =
      fmt::format("#include \"elements.cuh\"\n{}\n#include \"{}\"\n", source.prelude, source.file);
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, unit.c_str(), "tarn.cu", static_cast<int>(names.size()),
                                 texts.data(), names.data()));
  const auto destroy = [](nvrtcProgram old) { nvrtcDestroyProgram(&old); };
  return std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, decltype(destroy)>(program);
}

std::string fetch(nvrtcProgram program, auto get_size, auto get_bytes) {
  std::size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  check_nvrtc(get_bytes(program, bytes.data()));
  return bytes;
}

/// The newest architecture, up to `wanted`, that this NVRTC knows.
int nearest_known(int wanted) {
  int count = 0;
  check_nvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check_nvrtc(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, wanted);
  return newer == known.begin() ? wanted : *std::prev(newer);
}

/// All that every binary depends on.
std::string describe_compiler() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  std::string texts;
  for (const DeviceFile& file : device_files) texts += file.text;
  return fmt::format("NVRTC {}.{} {} {:x}", major, minor, fmt::join(common_options, " "),
                     std::hash<std::string>()(texts));
}

}  // namespace

Binary compile(const Source& source, int architecture, bool portable) {
  ++compiled;
  const auto owner = create_program(source);
  nvrtcProgram program = owner.get();
  check_nvrtc(nvrtcAddNameExpression(program, source.kernel.c_str()));

  const int known = nearest_known(architecture);
  const bool exact = known == architecture && !portable;
  const std::string target = fmt::format("-arch={}_{}", exact ? "sm" : "compute", known);
  std::vector<const char*> options(common_options.begin(), common_options.end());
  options.push_back(target.c_str());
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    throw Error(fmt::format("cannot compile {} in {}:\n{}\n{}", source.kernel, source.file,
                            source.prelude,
                            fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str()));
  }
  const char* symbol = nullptr;
  check_nvrtc(nvrtcGetLoweredName(program, source.kernel.c_str(), &symbol));
  return {.image = exact ? fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                         : fetch(program, nvrtcGetPTXSize, nvrtcGetPTX),
          .symbol = symbol};
}

Binary compile_once(const Source& source, int architecture, bool portable) {
  static const std::string compiler = describe_compiler();
  const std::string key = fmt::format("{} {} {} {} {}\n{}", compiler, architecture, portable,
                                      source.file, source.kernel, source.prelude);
  const DiskCache cache = DiskCache::of_user();
  if (const std::optional<std::string> entry = cache.find(key)) {
    const std::size_t end = entry->find('\n');
    return {.image = entry->substr(end + 1), .symbol = entry->substr(0, end)};
  }
  Binary binary = compile(source, architecture, portable);
  cache.keep(key, binary.symbol + '\n' + binary.image);
  return binary;
}

std::int64_t compilations() { return compiled; }

}  // namespace tarn::cuda
