#include <tarn/files.hpp>

#include "as_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  for (const auto& item : tarn::load_safetensors(as_file(data, size))) item.second.to_vector();
  return 0;
} catch (const tarn::InvalidArgument&) {
  return 0;
}
