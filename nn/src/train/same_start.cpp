// How the trainers of all ranks come to hold what rank 0's does.

#include "core/src/files/json.hpp"
#include "core/src/ranks/group.hpp"
#include "nn/src/train/trainer_parts.hpp"

namespace tarn::nn {
namespace {

/// On the host. Of `own`, only rank 0's values are read.
Tensor from_first(const Ranks& ranks, const Tensor& own) {
  Tensor values({own.shape(), own.dtype()}, Device());
  if (ranks.is_first()) values.copy_from(own.to(Device()));
  ranks.group()->broadcast(values.raw_data(), values.type().bytes());
  return values;
}

}  // namespace

void Trainer::Parts::follow_first_weights() {
  const Ranks& ranks = options.ranks;
  if (ranks.group() == nullptr || has_first_weights) return;
  const Device& device = in_place.device();
  ranks.require_same("the device", device.backend().is_host() ? "the host" : "a GPU");
  for (const auto& [name, text] : settings()) ranks.require_same(name, text);
  ranks.group()->link(device, ranks);

  const Tensors own = ranks.is_first() ? in_place.adopt_parameters() : in_place.placeholders();
  Tensors received;
  for (const Tensor& parameter : own) {
    Tensor values = from_first(ranks, parameter);
    if (!ranks.is_first()) received.push_back(std::move(values));
  }
  std::size_t next = 0;
  model.each_parameter([&](const std::string&, Parameter& parameter) {
    if (next < received.size()) parameter.value = std::move(received[next++]);
  });
  has_first_weights = true;
}

void Trainer::Parts::follow_first_checkpoint(Notes& notes) {
  const Ranks& ranks = options.ranks;
  if (ranks.group() == nullptr) return;
  has_first_weights = false;
  follow_first_weights();
  start();
  for (auto& [name, tensor] : in_place.state)
    tensor.copy_from(from_first(ranks, tensor).to(tensor.device()));
  ranks.group()->broadcast(&counts, sizeof(counts));
  const auto first_of = [&](const Metadata& texts) {
    return Json::parse(ranks.from_first(Json(texts).dump())).get<Metadata>();
  };
  in_place.programs().set_choices(first_of(in_place.programs().choices()));
  notes = first_of(notes);
}

}  // namespace tarn::nn
