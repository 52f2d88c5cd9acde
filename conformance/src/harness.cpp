#include "conformance/src/harness.hpp"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <mutex>
#include <ostream>
#include <thread>

namespace tarn::conformance {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int64_t guard_bytes = 2 * scratch_alignment;
/// Four of these are about -1e38 as a float and no plausible index; eight are huge too.
constexpr std::uint8_t guard_byte = 0xfe;

Tensor from_doubles(const TensorType& type, const std::vector<double>& values) {
  return Tensor::from(type.shape, values, reference()).to(type.dtype).to(type.format);
}

/// A tensor in memory of exactly its size, plus `front` and `back` guard bytes.
class Guarded {
 public:
  Guarded(const Device& device, const TensorType& type, int64_t front, int64_t back)
      : front_(front),
        size_(type.bytes()),
        image_(std::max<int64_t>(front + size_ + back, 1), guard_byte) {
    Backend& backend = device.backend();
    memory_.reset(backend.allocate(std::ssize(image_)),
                  [&backend](void* memory) { backend.release(memory); });
    if (memory_ == nullptr) throw OutOfMemory("out of memory for a check");
    backend.upload(memory_.get(), image_.data(), std::ssize(image_), device.stream());
    tensor = Tensor::borrow(static_cast<std::byte*>(memory_.get()) + front, type, device, memory_);
    format_ = type.format;
  }

  void set(const Tensor& values) const {
    const Tensor dense = values.to(reference()).to(format_);
    if (size_ > 0)
      tensor.device().backend().upload(tensor.raw_data(), dense.raw_data(), size_,
                                       tensor.device().stream());
  }

  bool guards_intact() {
    tensor.device().backend().download(image_.data(), memory_.get(), std::ssize(image_),
                                       tensor.device().stream());
    const auto intact = [](std::uint8_t byte) { return byte == guard_byte; };
    return std::all_of(image_.begin(), image_.begin() + front_, intact) &&
           std::all_of(image_.begin() + front_ + size_, image_.end(), intact);
  }

  Tensor tensor;

 private:
  int64_t front_;
  int64_t size_;
  MemoryFormat format_;
  std::vector<std::uint8_t> image_;
  std::shared_ptr<void> memory_;
};

/// Runs `work` as it is, with fewer or more threads, or inside a parallel region of the caller's.
void on_some_team(const Device& device, Dice& dice, const std::function<void()>& work) {
  enum Team : std::uint8_t { usual, one_thread, one_more, in_region };
  const Team team = dice.pick({usual, usual, usual, one_thread, one_more, in_region, in_region});
  if (team == usual || !device.backend().is_host()) return work();
  std::exception_ptr failure;
  // The settings of a region end with it.
#pragma omp parallel num_threads(2) if (team == in_region)
#pragma omp master
  try {
    if (team != in_region) omp_set_num_threads(team == one_thread ? 1 : omp_get_max_threads() + 1);
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

int total(const std::map<std::string, int>& counts) {
  int sum = 0;
  for (const auto& item : counts) sum += item.second;
  return sum;
}

}  // namespace

Report& Report::operator+=(const Report& other) {
  for (const auto& [kernel, count] : other.passed) passed[kernel] += count;
  for (const auto& [reason, count] : other.skipped) skipped[reason] += count;
  failures.insert(failures.end(), other.failures.begin(), other.failures.end());
  return *this;
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  for (const auto& [kernel, count] : report.passed)
    out << fmt::format("{:6} passed on {}\n", count, kernel);
  for (const auto& [reason, count] : report.skipped)
    out << fmt::format("{:6} skipped by {}\n", count, reason);
  for (std::size_t i = 0; i < std::min<std::size_t>(report.failures.size(), 20); ++i) {
    out << "FAILED " << report.failures[i] << '\n';
  }
  return out << fmt::format("{} passed, {} failed, {} skipped\n", total(report.passed),
                            report.failures.size(), total(report.skipped));
}

Report run_all(const Device& device, const Sweep& sweep) {
  Report report = known_cases(device, DType::f32, sweep.threads);
  report += sweep_pooling(device, sweep);
  report += sweep_layers(device, sweep);
  report += check_functions(device, sweep.threads);
  return report += sweep_graphs(device, sweep);
}

const Device& reference() {
  static const Device device("reference");
  return device;
}

Tensor plain_values(const TensorType& type, Dice& dice) {
  std::vector<double> values(type.shape.elements());
  for (double& value : values) value = dice.signed_unit();
  return from_doubles(type, values);
}

Tensor awkward_values(const TensorType& type, Dice& dice) {
  const bool ties = dice.one_in(2);
  const double shift = dice.pick({0.0, 0.0, 3.0, -3.0});
  const int64_t rarity = dice.pick({0, 0, 0, 3, 40, 2000});
  const bool mostly_minus_infinity = dice.one_in(12);
  const double huge = type.dtype == DType::f16 ? 6e4 : 1e30;
  std::vector<double> values(type.shape.elements());
  for (double& value : values) {
    value = shift + (ties ? std::round(2 * dice.signed_unit()) : dice.signed_unit());
    if (mostly_minus_infinity && !dice.one_in(30)) value = -infinity;
    if (rarity != 0 && dice.one_in(rarity)) {
      value = dice.pick(
          {std::nan(""), -std::nan(""), -infinity, -infinity, infinity, huge, -huge, -0.0});
    }
  }
  return from_doubles(type, values);
}

Tensor magnitudes(const Tensor& values) {
  std::vector<double> all = values.to_vector<double>();
  for (double& value : all) value = std::abs(value);
  return from_doubles({values.shape(), DType::f64, values.memory_format()}, all);
}

std::vector<Tensor> run_reference(const Op& op, const std::vector<Tensor>& inputs,
                                  const Tensor& old) {
  const Plan plan = reference().plan(op);
  std::vector<Tensor> converted;
  for (const TensorType& type : plan.inputs())
    converted.push_back(inputs[converted.size()].to(type.dtype).to(type.format));
  std::vector<Tensor> outputs;
  for (const TensorType& type : plan.outputs()) outputs.emplace_back(type, reference());
  if (old.defined()) outputs[0].copy_from(old);
  plan.run(converted, outputs);
  return outputs;
}

double summing_epsilon(DType dtype) {
  return dtype == DType::f64 ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
}

std::string mismatch(std::string_view what, const Tensor& actual, const Tensor& expected,
                     const Tensor& scale, double slack) {
  if (actual.shape() != expected.shape()) {
    return fmt::format("{} has shape {}, not {}", what, to_string(actual.shape()),
                       to_string(expected.shape()));
  }
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  const std::vector<double> scales =
      scale.defined() ? scale.to_vector<double>() : std::vector<double>(got.size());
  return visit_dtype(actual.dtype(), [&]<class T>(T) {
    const auto rounded = [](double value) { return static_cast<double>(static_cast<T>(value)); };
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double margin = std::isfinite(wanted[i]) ? slack * scales[i] : 0;
      const bool right = std::isnan(wanted[i]) ? std::isnan(got[i])
                                               : got[i] >= rounded(wanted[i] - margin) &&
                                                     got[i] <= rounded(wanted[i] + margin);
      if (!right)
        return fmt::format("{}[{}] is {}, not {} within {:.2g}", what, i, got[i], wanted[i],
                           margin);
    }
    return std::string();
  });
}

std::string far_from(std::string_view what, const Tensor& actual, const Tensor& expected,
                     double tolerance) {
  double largest = 1;
  for (const double value : expected.to_vector<double>())
    largest = std::fmax(largest, std::abs(value));
  return mismatch(what, actual, expected, Tensor::ones_like(expected), tolerance * largest);
}

Trial::Trial(const Device& device, const Plan& plan, const std::vector<Tensor>& inputs, Dice& dice,
             const Tensor& old) {
  const bool aligned = !dice.one_in(3);
  const auto offset = [&](const TensorType& type) {
    const bool is_opaque = type.dtype == DType::u8 && type.shape.rank() == 1;
    return aligned || is_opaque ? 0 : dice.between(0, 3) * size_of(type.dtype);
  };
  std::vector<Tensor> in;
  for (const TensorType& type : plan.inputs()) {
    const Guarded buffer(device, type, offset(type), 0);
    buffer.set(inputs[in.size()]);
    in.push_back(buffer.tensor);
  }
  std::vector<Guarded> written;
  std::vector<Tensor> out;
  for (const TensorType& type : plan.outputs()) {
    out.push_back(
        written.emplace_back(device, type, guard_bytes + offset(type), guard_bytes).tensor);
  }
  written[0].set(old.defined() ? old : Tensor::full(plan.outputs()[0], std::nan(""), reference()));
  written.emplace_back(device, TensorType{{plan.scratch_bytes()}, DType::u8}, guard_bytes,
                       guard_bytes);

  on_some_team(device, dice, [&] { plan.run(in, out, written.back().tensor); });
  for (const Tensor& output : out) outputs.push_back(output.to(reference()));
  if (!std::ranges::all_of(written, &Guarded::guards_intact))
    damage = "it wrote outside an output or the scratch";
}

std::optional<Plan> plan_or_skip(const Device& device, const Op& op, Dice& dice, Report& report) {
  std::variant<Plan, Declined> answer = Declined{};
  on_some_team(device, dice, [&] { answer = device.try_plan(op); });
  if (auto* plan = std::get_if<Plan>(&answer)) return std::move(*plan);
  ++report.skipped[std::get<Declined>(answer).reason];
  return std::nullopt;
}

void record(Report& report, const Plan& plan, std::uint64_t seed,
            std::initializer_list<std::string> problems) {
  const auto* problem = std::ranges::find_if_not(problems, &std::string::empty);
  if (problem == problems.end()) {
    ++report.passed[plan.kernel()];
  } else {
    report.failures.push_back(
        fmt::format("seed {}: {} on {}: {}", seed, to_string(plan.op()), plan.kernel(), *problem));
  }
}

Report judge(const std::string& group, const std::string& name,
             const std::function<std::string()>& find_problem) {
  Report report;
  try {
    if (const std::string problem = find_problem(); problem.empty())
      ++report.passed[group];
    else
      report.failures.push_back(name + ": " + problem);
  } catch (const Unsupported&) {
    ++report.skipped["a missing operator, in " + group];
  }
  return report;
}

Report run_cases(const Sweep& sweep, const std::function<Report(std::uint64_t)>& check) {
  Report all;
  std::mutex mutex;
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < sweep.cases; i = next++) {
      Report one;
      try {
        one = check(sweep.seed + i);
      } catch (const std::exception& error) {
        one.failures.push_back(fmt::format("seed {}: {}", sweep.seed + i, error.what()));
      }
      const std::scoped_lock lock(mutex);
      all += one;
    }
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < sweep.threads; ++i) others.emplace_back(work);
  work();
  others.clear();
  return all;
}

}  // namespace tarn::conformance
