#include "backends/builtin.hpp"
#include "cli/commands.hpp"
#include "python/src/bindings.hpp"

namespace tarn::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](PyObject* type, const Error& error) {
    PyErr_SetObject(type, text(error.what()).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidArgument& error) {
    raise(PyExc_ValueError, error);
  } catch (const Unsupported& error) {
    raise(PyExc_NotImplementedError, error);
  } catch (const OutOfMemory& error) {
    raise(PyExc_MemoryError, error);
  } catch (const Error& error) {
    raise(PyExc_RuntimeError, error);
  }
}

int run_command_line(const std::vector<nb::bytes>& arguments) {
  std::vector<const char*> words(arguments.size());
  std::ranges::transform(arguments, words.begin(), &nb::bytes::c_str);
  return cli::run_command_line(static_cast<int>(words.size()), words.data());
}

void look_for_cuda_in(const std::vector<nb::bytes>& folders) {
  for (const nb::bytes& folder : folders) cuda::library_folders.emplace_back(folder.c_str());
}

}  // namespace
}  // namespace tarn::python

NB_MODULE(_core, module) {
  using namespace tarn::python;
  // Programs keep their models and layers to the end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("run_command_line", run_command_line);
  module.def("look_for_cuda_in", look_for_cuda_in);
  module.def("open_device", [](const std::string& name) { tarn::Device{name}; }, WithoutGil());
  bind_model(module);
  bind_layers(module);
  bind_signature(module);
}
