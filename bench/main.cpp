#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "bench/cell.hpp"
#include "bench/formulas.hpp"
#include "bench/network.hpp"
#include "cli/exit_status.hpp"
#include "core/src/files/file.hpp"

namespace tarn::bench {
namespace {

using Names = std::vector<std::string>;

struct Options {
  std::string workloads;
  std::string backend = "cpu";
  std::string json;
  Names rows;
  Names dtypes;
  Names layouts{"channels_first", "channels_last"};
  Names passes;
  bool formulas = false;
  bool no_peers = false;
  bool first_call = false;
  NetworkOptions network;
};

std::vector<Cell> cells_of(const std::vector<Workload>& workloads, const Options& options) {
  Names names;
  std::vector<Cell> cells;
  for (const Workload& workload : workloads) {
    names.push_back(workload.name);
    if (!options.rows.empty() && std::ranges::count(options.rows, workload.name) == 0) continue;
    for (const std::string& dtype : options.dtypes) {
      for (const std::string& layout : options.layouts) {
        for (const std::string& name : options.passes) {
          const auto pass =
              static_cast<Pass>(std::ranges::find(pass_names, name) - pass_names.begin());
          if (pass != Pass::indices || workload.pooling().has_winners())
            cells.push_back({&workload, parse_dtype(dtype), parse_memory_format(layout), pass});
        }
      }
    }
  }
  for (const std::string& row : options.rows) {
    if (std::ranges::count(names, row) == 0)
      throw InvalidArgument("unknown row " + in_quotes(row) + suggestion(row, names));
  }
  return cells;
}

void time_first_calls(const Bench& bench, const std::vector<Cell>& cells) {
  for (const Cell& cell : cells) {
    fmt::print("{:<20} {:<5} {:<15} {:<8} {:5.2f} s\n", printable(cell.workload->name),
               to_string(cell.dtype), to_string(cell.format), cell.pass_name(),
               bench.first_call(cell));
  }
}

void run_workloads(Options options, const Device& device) {
  const bool on_host = device.backend().is_host();
  if (options.dtypes.empty()) options.dtypes = on_host ? Names{"f32"} : Names{"f32", "f16"};
  if (options.passes.empty()) options.passes = {"forward", "train"};
  const std::vector<Workload> workloads = load_workloads(options.workloads, on_host);
  std::optional<PendingFile> json;
  if (!options.json.empty()) json.emplace(options.json);
  Bench bench(device, !options.no_peers);

  fmt::print("{}: {}\n", device.name(), device.description());
  const std::vector<Cell> cells = cells_of(workloads, options);
  if (options.first_call) return time_first_calls(bench, cells);
  fmt::print("{:<20} {:<5} {:<15} {:<8} {:>9} {:>9} {:>7} {:>10}  kernel\n", "name", "dtype",
             "layout", "pass", "us", "copy us", "x copy", bench.peer_name() + " us");
  std::map<std::string, std::vector<double>> log_ratios;
  bench.prepare(cells);
  for (const Cell& cell : cells) {
    const Workload* workload = cell.workload;
    const std::string_view dtype = to_string(cell.dtype);
    const std::string_view layout = to_string(cell.format);
    const std::string& pass = cell.pass_name();
    fmt::print("{:<20} {:<5} {:<15} {:<8} ", printable(workload->name), dtype, layout, pass);
    Timing timing;
    try {
      timing = bench.measure(cell);
    } catch (const Unsupported& error) {
      fmt::print("skipped: {}\n", error.what());
      continue;
    }
    fmt::print("{:9.1f} {:9.1f} {:7.2f} {:>10}  {}\n", timing.ours, timing.copy,
               timing.ours / timing.copy, timing.peer ? fmt::format("{:.1f}", *timing.peer) : "-",
               timing.kernel);
    std::fflush(stdout);
    if (!workload->is_latency) log_ratios[pass].push_back(std::log(timing.ours / timing.copy));
    if (!json) continue;
    json->write(fmt::format(
        R"({{"name": {}, "dtype": "{}", "layout": "{}", "pass": "{}", "us": {:.3f}, "copy_us": {:.3f}, "kernel": {}{}}})"
        "\n",
        json_string(workload->name), dtype, layout, pass, timing.ours, timing.copy,
        json_string(timing.kernel),
        timing.peer ? fmt::format(R"(, "{}_us": {:.3f})", bench.peer_name(), *timing.peer) : ""));
  }
  for (const auto& [pass, logs] : log_ratios) {
    fmt::print(
        "{}: {:.2f} times the copy as a geometric mean, {:.2f} at worst, without the latency "
        "rows\n",
        pass, std::exp(std::reduce(logs.begin(), logs.end()) / static_cast<double>(logs.size())),
        std::exp(std::ranges::max(logs)));
  }
  if (json) json->commit();
}

void run_in_each_type(const Options& options, const Device& device) {
  for (const std::string& name : options.dtypes.empty() ? Names{"f32"} : options.dtypes) {
    const DType dtype = parse_dtype(name);
    if (options.formulas) {
      time_formulas(device, dtype);
      continue;
    }
    for (const std::string& pass : options.passes.empty() ? Names{"forward"} : options.passes) {
      if (pass == "indices") throw InvalidArgument("only --workloads has the pass indices");
      (pass == "train" ? time_training : time_forward)(options.network, device, dtype);
    }
  }
}

}  // namespace
}  // namespace tarn::bench

int main(int argc, char** argv) {
  tarn::bench::Options options;
  CLI::App app(
      "Times Tarn's pooling beside a copy of the same bytes and a peer library, or times fused "
      "formulas or a whole network.",
      "tarn-bench");
  auto* what = app.add_option_group("What to time");
  what->add_option("--workloads", options.workloads,
                   "A file of pooling layers, such as bench/workloads.json");
  what->add_option("--model", options.network.model,
                   "A model file in ONNX, or in JSON with random weights");
  what->add_flag("--formulas", options.formulas, "Element-wise chains, layer norm and softmax");
  what->require_option(1);
  app.add_option("--backend", options.backend, "The device")->capture_default_str();
  app.add_option("--json", options.json, "Also write a line of JSON for each cell here");
  app.add_option("--rows", options.rows, "Only these workloads")->delimiter(',');
  app.add_option("--dtypes", options.dtypes, "By default f32, and on a GPU f16 too")
      ->delimiter(',')
      ->check(CLI::IsMember({"f32", "f64", "f16", "bf16", "u8", "i8"}));
  app.add_option("--layouts", options.layouts, "By default both")
      ->delimiter(',')
      ->check(CLI::IsMember(tarn::bench::Names(options.layouts)));
  app.add_option(
         "--passes", options.passes,
         "By default forward and, except for --model, train. indices is backward from indices")
      ->delimiter(',')
      ->check(CLI::IsMember(tarn::bench::pass_names));
  app.add_flag("--no-peers", options.no_peers, "Leave out oneDNN or cuDNN");
  app.add_flag("--first-call", options.first_call,
               "Time the planning of each cell instead, which on a GPU compiles its kernels")
      ->excludes("--json");
  app.add_option("--batch", options.network.batch, "The batch size for --model")
      ->check(CLI::PositiveNumber);
  app.add_option("--sample-shape", options.network.sample_shape,
                 "The axes after the batch for --model, such as 3,224,224")
      ->delimiter(',');
  app.add_flag("--tf32", options.network.compile.allow_tf32, "Allow TF32 for --model");
  app.add_flag("!--nondeterministic", options.network.compile.deterministic,
               "Allow kernels whose results vary for --model");
  app.add_flag("--as-rank", options.network.as_rank,
               "Train --model with the buckets and meetings of several ranks, but alone");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : tarn::cli::invalid_input;
  }
  return tarn::cli::exit_status("tarn-bench", [&] {
    const tarn::Device device(options.backend);
    if (options.network.model.empty() && !options.formulas) return run_workloads(options, device);
    run_in_each_type(options, device);
  });
}
