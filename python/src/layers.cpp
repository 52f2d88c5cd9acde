// The layers that tarn.torch runs on PyTorch's memory.

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <tarn/nn/fractional_pool.hpp>
#include <tarn/nn/functions.hpp>
#include <tarn/nn/gem_pool.hpp>

#include "core/src/graph/split_program.hpp"
#include "core/src/ops/axes.hpp"
#include "core/src/ops/convolution.hpp"
#include "core/src/ops/pool.hpp"
#include "nn/src/functions/channel_norm.hpp"
#include "python/src/bindings.hpp"

namespace tarn::python {
namespace {

/// A tensor without its memory: its shape, strides and type, and whether it wants a gradient.
using Form = std::tuple<Shape, Shape, std::string, bool>;
/// The kernel, the stride, the dilation, and the padding before and after.
using Windows = std::vector<std::array<int64_t, 5>>;

/// One call of a layer, with the results that PyTorch would give.
struct Site {
  Site(const std::string& device_name, const std::vector<std::optional<Form>>& given,
       const std::vector<Form>& expected)
      : device(device_name) {
    for (const std::optional<Form>& form : given) {
      inputs.emplace_back();
      if (form) inputs.back() = operand(*form, MemoryFormat::channels_first);
    }
    for (const Form& form : expected) {
      const SplitProgram::Input result = operand(form, x().format);
      if (result.strides != result.type.strides()) throw Unsupported("its result is not dense");
      results.push_back(result.type);
    }
  }

  /// PyTorch gives axes of length 1 any stride, which must not decide the format.
  static SplitProgram::Input operand(const Form& form, MemoryFormat preferred) {
    const auto& [shape, strides, dtype, wants_gradient] = form;
    for (const MemoryFormat format :
         {preferred, MemoryFormat::channels_first, MemoryFormat::channels_last}) {
      const TensorType type{shape, parse_dtype(dtype), format};
      if (is_dense(shape, strides, format)) return {type, type.strides(), wants_gradient};
    }
    return {{shape, parse_dtype(dtype), nearest_format(strides)}, strides, wants_gradient};
  }

  TensorType x() const { return inputs.at(0).value_or(SplitProgram::Input()).type; }
  const TensorType& y() const { return results.at(0); }

  /// Axis `i` of the last `rank`. Without windows, it has adaptive bins.
  Axis axis(int i, int rank, const Windows& windows) const {
    const int position = x().shape.rank() - rank + i;
    const int64_t input = x().shape.at(position);
    if (windows.empty()) return Axis::bins(input, y().shape.at(position));
    const auto [kernel, stride, dilation, before, after] = windows.at(i);
    return {input, y().shape.at(position), kernel, stride, dilation, before, after};
  }

  Device device;
  SplitProgram::Inputs inputs;
  std::vector<TensorType> results;
};

/// Throws Unsupported if PyTorch's own operator would do as well.
SplitProgram build_layer(const Site& site, const SplitProgram::Function& function,
                         const BuildOptions& options = {}) {
  std::vector<MemoryFormat> formats(site.results.size());
  std::ranges::transform(site.results, formats.begin(), &TensorType::format);
  SplitProgram layer(function, site.inputs, formats, site.device, options);
  if (!std::ranges::equal(site.results,
                          std::span(layer.forward_code().outputs).first(formats.size())))
    throw Unsupported("its results are not PyTorch's");
  for (const Code* code : {&layer.forward_code(), &layer.backward_code()}) {
    for (const Launch& launch : code->launches) {
      if ((launch.plan && launch.plan->is_last_resort()) || launch.kernel.starts_with("cuda:cudnn"))
        throw Unsupported("it would run on " + launch.kernel);
    }
  }
  return layer;
}

SplitProgram pooling(const Site& site, const std::string& kind, int rank, const Windows& windows,
                     bool count_include_pad, int64_t divisor) {
  Pooling pooling{.kind = kind == "max"   ? PoolKind::max
                          : kind == "min" ? PoolKind::min
                                          : PoolKind::average,
                  .rank = rank,
                  .count_include_pad = count_include_pad,
                  .divisor_override = divisor};
  for (int i = 0; i < rank; ++i) pooling.pooled_axes()[i] = site.axis(i, rank, windows);
  if (std::ranges::any_of(pooling.axes, has_empty_window))
    throw Unsupported("PyTorch has answers of its own for a window without input");
  return build_layer(site, [&](const Tensors& inputs) {
    const Tensor x = inputs[0].to(site.y().dtype);
    const Pool op =
        pool_op(pooling, x.type(), site.results.size() > 1 ? Winners::indices_i64 : Winners::none);
    // On the host, the caller looks for NaN in the result instead.
    Tensors results = pooling.has_winners() && !site.device.backend().is_host()
                          ? run_last_nan_pool(op, x)
                          : run_pool(op, x);
    results.resize(site.results.size());
    return results;
  });
}

/// The inputs are x and the samples.
SplitProgram fractional_pooling(const Site& site, const Shape& kernel) {
  const auto in_rank = [&]<int Rank>(nn::FractionalMaxPoolConfig<Rank> config) {
    std::copy_n(kernel.begin(), Rank, config.kernel_size.values.begin());
    config.output_size.assign(site.y().shape.end() - Rank, site.y().shape.end());
    return build_layer(site,
                       [&](const Tensors& inputs) { return config.apply(inputs[0], inputs[1]); });
  };
  return kernel.rank() == 2 ? in_rank(nn::FractionalMaxPool2dConfig{})
                            : in_rank(nn::FractionalMaxPool3dConfig{});
}

/// The inputs are x and the exponent.
SplitProgram generalised_mean(const Site& site, int rank, double eps) {
  const auto in_rank = [&]<int Rank>(nn::GeMPoolConfig<Rank> config) {
    std::copy(site.y().shape.end() - Rank, site.y().shape.end(), config.output_size.values.begin());
    return build_layer(
        site, [&](const Tensors& inputs) { return Tensors{config.apply(inputs[0], inputs[1])}; });
  };
  return rank == 1   ? in_rank(nn::GeMPool1dConfig{.eps = eps})
         : rank == 2 ? in_rank(nn::GeMPool2dConfig{.eps = eps})
                     : in_rank(nn::GeMPool3dConfig{.eps = eps});
}

/// The inputs are x, the running mean and variance, the weight, the bias, and a count of the
/// batches.
SplitProgram batch_norm(const Site& site, bool training, double momentum, double eps) {
  if (site.y().format != site.x().format) throw Unsupported("it would have to transpose too");
  return build_layer(site, [&](Tensors& inputs) {
    if (!training)
      return Tensors{nn::batch_norm(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], eps)};
    const nn::ChannelNormalized result = nn::normalize_channels(
        inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], {eps, momentum});
    inputs[1] = result.running_mean;
    inputs[2] = result.running_variance;
    if (inputs.at(5).defined()) inputs[5] = inputs[5] + 1;
    return Tensors{result.y};
  });
}

/// The inputs are x, the weight and the bias.
SplitProgram depthwise(const Site& site, const Windows& windows) {
  const TensorType x = site.x();
  Convolution op{.batch = x.shape.at(0),
                 .in_channels = x.shape.at(1),
                 .out_channels = x.shape[1],
                 .groups = x.shape[1],
                 .rank = static_cast<int>(windows.size()),
                 .dtype = site.y().dtype,
                 .format = x.format};
  for (int i = 0; i < op.rank; ++i) op.spatial_axes()[i] = site.axis(i, op.rank, windows);
  const auto function = [&](const Tensors& inputs) {
    const auto cast = [&](int i) {
      return inputs[i].defined() ? inputs[i].to(op.dtype) : Tensor();
    };
    return Tensors{convolve(op, cast(0), cast(1), cast(2))};
  };
  // With these, a GPU goes to channels-last for its depthwise kernel, which never uses TF32.
  return build_layer(site, function, {.tune = true, .allow_tf32 = true});
}

void* pointer(std::uintptr_t address) { return std::bit_cast<void*>(address); }

/// Of PyTorch's tensors, each of which may be None.
std::vector<void*> addresses_of(const nb::tuple& tensors) {
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  std::vector<void*> all;
  all.reserve(tensors.size());
  for (const nb::handle tensor : tensors)
    all.push_back(tensor.is_none() ? nullptr
                                   : pointer(nb::cast<std::uintptr_t>(tensor.attr(data_ptr)())));
  return all;
}

void forward(const SplitProgram& layer, const nb::tuple& tensors, std::uintptr_t stream) {
  const std::vector<void*> memory = addresses_of(tensors);
  const nb::gil_scoped_release others_may_run;
  layer.forward(memory, pointer(stream));
}

void backward(const SplitProgram& layer, const nb::tuple& tensors, std::uintptr_t stream) {
  const std::vector<void*> memory = addresses_of(tensors);
  const nb::gil_scoped_release others_may_run;
  layer.backward(memory, pointer(stream));
}

std::vector<Shape> gradient_strides(const SplitProgram& layer) {
  std::vector<Shape> strides;
  for (const TensorType& type : layer.backward_code().outputs) strides.push_back(type.strides());
  return strides;
}

}  // namespace

void bind_layers(nb::module_& module) {
  nb::class_<Site>(module, "Site")
      .def(nb::init<const std::string&, const std::vector<std::optional<Form>>&,
                    const std::vector<Form>&>())
      .def("pooling", pooling, WithoutGil())
      .def("fractional_pooling", fractional_pooling, WithoutGil())
      .def("generalised_mean", generalised_mean, WithoutGil())
      .def("batch_norm", batch_norm, WithoutGil())
      .def("depthwise", depthwise, WithoutGil());
  nb::class_<SplitProgram>(module, "Layer")
      .def("forward", forward)
      .def("backward", backward)
      .def("kept_bytes", &SplitProgram::kept_bytes)
      .def("scratch_bytes",
           [](const SplitProgram& self) {
             return std::tuple(self.forward_code().arena_bytes, self.backward_code().arena_bytes);
           })
      .def("reads", &SplitProgram::reads)
      .def("gradient_strides", gradient_strides);
}

}  // namespace tarn::python
