#include "cli/train/history.hpp"

#include <fmt/format.h>

#include <span>

#include "core/src/files/json.hpp"

namespace tarn::cli {
namespace {

/// A checkpoint's text has a limit, so it keeps only so many of the latest rows.
constexpr std::size_t most_saved_rows = 50'000;

constexpr std::array tally_members{&Tally::samples, &Tally::loss_sum, &Tally::labels, &Tally::hits,
                                   &Tally::seconds};

}  // namespace

int64_t History::epochs() const {
  return rows.empty() ? 0 : whole_number(rows.back()[epoch].value_or(0));
}

void History::finish_epoch(int64_t step_count, const std::optional<Tally>& validation) {
  Row row{static_cast<double>(epochs() + 1), static_cast<double>(step_count), last_lr,
          current.loss(), current.accuracy()};
  if (validation) {
    row[val_loss] = validation->loss();
    row[val_accuracy] = validation->accuracy();
  }
  row[seconds] = current.seconds;
  rows.push_back(row);
  current = {};
}

std::string History::csv() const {
  std::string text = "epoch,steps,lr,loss,accuracy,val_loss,val_accuracy,seconds\n";
  for (const Row& row : rows) {
    for (const std::optional<double>& value : row)
      text += value ? fmt::format("{:.10g},", *value) : ",";
    text.back() = '\n';
  }
  return text;
}

std::string History::to_json() const {
  Json json{{"rows", Json::array()}, {"last_lr", last_lr}};
  for (const Row& row : std::span(rows).last(std::min(rows.size(), most_saved_rows))) {
    Json& values = json["rows"].emplace_back();
    for (const std::optional<double>& value : row) values.push_back(value ? Json(*value) : Json());
  }
  for (const auto member : tally_members) json["current"].push_back(current.*member);
  return json.dump();
}

History History::from_json(std::string_view json) try {
  const Json saved = parse_json(json);
  History history;
  for (const Json& values : saved.at("rows")) {
    Row& row = history.rows.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!values.at(i).is_null()) row[i] = values[i].get<double>();
    }
  }
  for (std::size_t i = 0; i < tally_members.size(); ++i)
    history.current.*tally_members[i] = saved.at("current").at(i).get<double>();
  history.last_lr = saved.at("last_lr").get<double>();
  return history;
} catch (const Json::exception&) {
  throw InvalidArgument("the checkpoint is damaged: its history cannot be read");
}

}  // namespace tarn::cli
