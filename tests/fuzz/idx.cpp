#include <tarn/nn/data.hpp>

#include "as_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  tarn::nn::load_array(as_file(data, size)).to_vector();
  return 0;
} catch (const tarn::InvalidArgument&) {
  return 0;
}
