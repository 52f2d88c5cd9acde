#include <cstdlib>
#include <tarn/tarn.hpp>

using namespace tarn;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string saved;
  try {
    const nn::ModelFile file =
        nn::ModelFile::from_json({reinterpret_cast<const char*>(data), size});
    saved = file.to_json();
    to_string(*file.model);
    const nn::Summary summary =
        nn::summarize(*file.model, file.input_shape.value_or(Shape{1, 3, 9, 9}));
    summary.to_string({});
    summary.to_string({.format = nn::Summary::Format::markdown});
    summary.to_string({.format = nn::Summary::Format::json});
  } catch (const InvalidArgument&) {
    if (saved.empty()) return 0;
  }
  // Whatever loads must save, and load again the same.
  if (nn::ModelFile::from_json(saved).to_json() != saved) std::abort();
  return 0;
}
