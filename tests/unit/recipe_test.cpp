#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace {

nn::ModelFile with_recipe(const std::string& members) {
  return nn::ModelFile::from_json(R"({"type": "ReLU", "training": {)" + members + "}}");
}

}  // namespace

TEST_SUITE("recipes") {
  TEST_CASE("a recipe survives saving") {
    const nn::ModelFile file = with_recipe(R"("epochs": 3, "clip_norm": 1.5, "shuffle": false,
        "loss": {"type": "huber", "delta": 2}, "optimizer": {"type": "SGD", "momentum": 0.9},
        "schedule": {"type": "Step", "step_size": 2},
        "groups": [{"frozen": true}, {"match": "fc", "frozen": false}],
        "augmentation": {"crop": "random", "padding": 4})");
    const nn::Recipe recipe =
        nn::ModelFile::from_json(file.to_json()).training.value_or(nn::Recipe());
    CHECK(recipe.epochs == 3);
    CHECK(recipe.clip_norm == 1.5);
    CHECK(!recipe.shuffle);
    CHECK(recipe.loss == nn::LossConfig(nn::Huber{.delta = 2}));
    CHECK(recipe.optimizer == nn::OptimizerConfig(nn::SGDConfig{.momentum = 0.9}));
    CHECK(recipe.schedule == nn::ScheduleConfig(nn::StepLRConfig{.step_size = 2}));
    CHECK(recipe.groups ==
          std::vector<nn::ParameterGroup>{{.frozen = true}, {.match = "fc", .frozen = false}});
    CHECK(recipe.augmentation == nn::Augmentation{.crop = "random", .padding = 4});
  }

  TEST_CASE("mistakes are named") {
    for (const auto& [members, words] : std::map<std::string, std::string>{
             {R"("epoch": 3)", R"(/training: unknown key "epoch"; did you mean "epochs")"},
             {R"("batch": 0)", "batch: 0 is too small"},
             {R"("optimizer": "adamax")", "optimizer: unknown type"},
             {R"("optimizer": {"lr": 1})", R"("type" is missing)"},
             {R"("optimizer": {"type": "Adam", "betas": 0.9})", "two numbers"},
             {R"("optimizer": {"type": "SGD", "nesterov": true})", "needs a momentum"},
             {R"("schedule": "step")", "step_size"},
             {R"("groups": {})", "not a list"},
             {R"("augmentation": {"padding": 4})", R"(needs the crop "random")"}})
      expect_mentions(message_of([&] { with_recipe(members); }), {words});
  }

  TEST_CASE("a block keeps a key of its own that is called training") {
    const nn::ModelFile file = nn::ModelFile::from_json(R"({"type": "Pool", "training": 2,
        "blocks": {"Pool": {"type": "MaxPool2d", "kernel_size": "$training"}}})");
    CHECK(!file.training);
    CHECK(file.model->forward(Tensor::zeros({1, 1, 4, 4})).shape() == Shape{1, 1, 2, 2});
  }
}
