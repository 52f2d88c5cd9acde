#include "bench/workloads.hpp"

#include <fmt/format.h>

#include <tarn/nn/model_file.hpp>

#include "core/src/files/file.hpp"
#include "core/src/files/json.hpp"

namespace tarn::bench {
namespace {

/// The row as a model file's layer.
Json layer_of(const Json& row) {
  static const std::map<std::string, std::string> families{{"max", "MaxPool"},
                                                           {"avg", "AvgPool"},
                                                           {"lp", "LpPool"},
                                                           {"adaptive_max", "AdaptiveMaxPool"},
                                                           {"adaptive_avg", "AdaptiveAvgPool"}};
  static const std::map<std::string, std::string> keys{{"kernel", "kernel_size"},
                                                       {"p", "p"},
                                                       {"stride", "strides"},
                                                       {"output", "output_size"},
                                                       {"dilation", "dilation"},
                                                       {"ceil_mode", "ceil_mode"},
                                                       {"count_include_pad", "count_include_pad"}};
  const auto family = families.find(row.at("op"));
  if (family == families.end()) throw InvalidArgument("unknown op " + shown(row.at("op")));

  Json layer{{"type", fmt::format("{}{}d", family->second, row.at("shape").size() - 2)}};
  for (const auto& [theirs, ours] : keys) {
    if (row.contains(theirs)) layer[ours] = row[theirs];
  }
  for (const int side : {0, 1}) {
    for (const Json& pair : row.value("pad", Json::array()))
      layer["padding"]["Explicit"].push_back(pair.at(side));
  }
  return layer;
}

}  // namespace

std::vector<Workload> load_workloads(const std::filesystem::path& path, bool on_host) {
  return in_file(path, [&] {
    const Json file = parse_json(read_file(path, most_json_bytes));
    std::vector<Workload> workloads;
    try {
      for (const Json& row : file.at("workloads")) {
        Shape shape = read_shape(row.at("shape"));
        if (shape.rank() < 3 || shape.elements() == 0)
          throw InvalidArgument("a shape needs a batch, channels and a spatial axis, none empty");
        if (on_host) shape[0] = row.value("cpu_batch", shape[0]);
        workloads.push_back({row.at("name"), nn::ModelFile::from_json(layer_of(row).dump()).model,
                             shape, row.value("group", "") == "latency"});
      }
    } catch (const Json::exception& error) {
      throw InvalidArgument(fmt::format("/workloads/{}: {}", workloads.size(), error.what()));
    }
    return workloads;
  });
}

}  // namespace tarn::bench
