// What stands behind tarn.load.

#include <nanobind/stl/filesystem.h>

#include <tarn/nn/summary.hpp>

#include "cli/input_types.hpp"
#include "core/src/bounded_cache.hpp"
#include "nn/src/modules/display.hpp"
#include "python/src/arrays.hpp"

namespace tarn::python {
namespace {

using Path = std::filesystem::path;
using Types = std::vector<TensorType>;

class Model {
 public:
  Model(const Path& path, const std::optional<Path>& weights, const std::string& device,
        const std::optional<std::string>& dtype)
      : device_(device), file_(nn::ModelFile::load(path)) {
    if (dtype && is_floating(chosen_.emplace(parse_dtype(*dtype)))) file_.model->to(*chosen_);
    if (weights) file_.load_weights(*weights);
    if (!nn::has_weights(*file_.model)) return;
    executable_ = nn::compile(file_.model, device_);
    // The executable has a copy, and summaries need no values.
    file_.model->each_parameter([](const std::string&, nn::Parameter& each) {
      if (each.learned) each.value = Tensor::placeholder(each.value.type());
    });
  }

  /// An input that is left out is undefined. The results are where the first input is.
  Tensors run(Tensors inputs) {
    if (!executable_)
      throw InvalidArgument("the model has parameters but no weights; pass weights= to tarn.load");
    const auto first = std::ranges::find_if(inputs, &Tensor::defined);
    const Device home = first == inputs.end() ? Device() : first->device();
    Types stored;
    for (const Tensor& input : inputs)
      stored.push_back(input.defined() ? input.type() : TensorType{});
    const Conversions how = conversions_.get(stored, [&] { return conversions_for(stored); });
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined())
        inputs[i] = cli::converted_input(inputs[i].to(device_), how.inputs[i].dtype);
    }
    Tensors outputs = executable_->forward_all(inputs);
    for (Tensor& output : outputs) {
      const bool is_own_choice = output.dtype() != how.precision.working;
      output = output.to(is_own_choice ? output.dtype() : how.precision.results).to(home);
    }
    home.synchronize();
    return outputs;
  }

  /// Without shapes, for those of the file. If that has none either, it only lists the layers.
  std::string summary(std::vector<Shape> shapes, std::optional<int> depth) const {
    const nn::Summary::Style style{.depth = depth.value_or(nn::Summary::Style().depth)};
    const bool guesses = shapes.empty();
    if (guesses) shapes = cli::usual_shapes(file_);
    if (!shapes.empty()) {
      const nn::Summary result = nn::summarize_all(
          model(), cli::types_for_shapes(model(), shapes, chosen_, MemoryFormat::channels_first));
      if (result.error.empty()) return result.to_string(style);
      if (!guesses) throw InvalidArgument(result.error);
    }
    return to_string(model(), style.depth);
  }

  const nn::Module& model() const { return *file_.model; }
  const nn::ModelFile& file() const { return file_; }

 private:
  struct Conversions {
    cli::Precision precision;
    Types inputs;
  };

  Conversions conversions_for(const Types& stored) const {
    const cli::Precision precision = cli::precision_for(model(), stored, chosen_);
    return {precision, cli::input_types(model(), stored, precision.working)};
  }

  Device device_;
  nn::ModelFile file_;
  std::optional<DType> chosen_;
  std::optional<nn::Executable> executable_;
  BoundedCache<Types, Conversions> conversions_{64};
};

auto run(Model& model, const std::vector<std::optional<Array>>& arrays) {
  Tensors outputs;
  {
    const nb::gil_scoped_release others_may_run;
    Tensors inputs;
    for (const std::optional<Array>& array : arrays)
      inputs.push_back(array ? borrowed(*array) : Tensor());
    outputs = model.run(std::move(inputs));
  }
  std::vector<nb::ndarray<nb::array_api>> results(outputs.size());
  std::ranges::transform(outputs, results.begin(), shared);
  return results;
}

std::vector<nb::str> texts(const std::vector<std::string>& names) {
  std::vector<nb::str> all;
  std::ranges::transform(names, std::back_inserter(all), text);
  return all;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def(nb::init<const Path&, const std::optional<Path>&, const std::string&,
                    const std::optional<std::string>&>(),
           WithoutGil())
      .def("run", run)
      .def("summary", [](const Model& self, const std::vector<Shape>& shapes,
                         std::optional<int> depth) { return text(self.summary(shapes, depth)); })
      .def("load_picture",
           [](const Model& self, const Path& path) {
             return shared([&] {
               const nb::gil_scoped_release others_may_run;
               return self.file().load_picture(path);
             }());
           })
      .def("input_names", [](const Model& self) { return texts(self.model().input_names()); })
      .def("output_names", [](const Model& self) { return texts(self.model().output_names()); });
}

}  // namespace tarn::python
