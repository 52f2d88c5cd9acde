#include "nn/src/model_file/repetition.hpp"

#include <algorithm>

#include "nn/src/config/read_fields.hpp"
#include "tarn/error.hpp"

namespace tarn::nn {

Repetition::Repetition(Value repeat)
    : scope_(repeat["layer"].scope),
      layer_(*repeat["layer"].json),
      name_(*repeat["layer"]["name"].json),
      vary_(repeat["vary"].expanded()),
      times_(at_place("times", [&] { return whole_number(*repeat["times"].json); })),
      first_(repeat["first"].json->is_null() ? 0 : at_place("first", [&] {
        return whole_number(*repeat["first"].json);
      })) {
  require_known_keys(*repeat.json, {"type", "times", "layer", "vary", "first"});
  if (times_ < 0) throw InvalidArgument("times: it must not be negative");
  if (!layer_.is_object()) throw InvalidArgument(R"("layer" must be a layer)");
  const auto is_pair = [](const Json& pair) {
    return pair.is_array() && pair.size() == 2 && pair[0].is_number() && pair[1].is_number();
  };
  if (!vary_.is_null() && !(vary_.is_object() && std::ranges::all_of(vary_, is_pair)))
    throw InvalidArgument(
        R"(vary: it gives each key a first value and a step, as in {"in": [64, 32]})");
}

Value Repetition::copy(int64_t number) {
  for (const auto& item : vary_.items())
    layer_[item.key()] =
        item.value()[0].get<double>() + static_cast<double>(number) * item.value()[1].get<double>();
  if (name_.is_string()) {
    std::string name = name_.get<std::string>();
    if (const std::size_t mark = name.find('#'); mark != std::string::npos)
      name.replace(mark, 1, std::to_string(checked_add(first_, number)));
    layer_["name"] = name;
  }
  return {&layer_, scope_};
}

}  // namespace tarn::nn
