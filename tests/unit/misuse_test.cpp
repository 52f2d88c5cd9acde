// What C++ lets a programmer do by accident.

#include <clocale>
#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::nn;
using namespace tarn::testing;

namespace {

Linear with_weights() {
  Linear layer = LinearConfig{.in_features = 2, .out_features = 2}.init();
  randomize_weights(layer, 1);
  return layer;
}

/// Holds its layer, or a pointer to it, as a plain member.
template <class Member>
struct Forgetful final : Module {
  explicit Forgetful(Member given) : member(std::move(given)) {}

  std::string type() const override { return "Forgetful"; }
  Tensor compute(const Tensor& x) const override {
    if constexpr (std::derived_from<Member, Module>)
      return member.forward(x);
    else
      return member->forward(x);
  }

  Member member;
};

/// Calls a grandchild, and a layer that it makes on the spot.
struct Careful final : Module {
  Careful() {
    Sequential body;
    body.add("fc", with_weights());
    add_child("body", body);
  }

  std::string type() const override { return "Careful"; }
  Tensor compute(const Tensor& x) const override {
    return with_weights().forward(child("body").child("fc").forward(x));
  }
};

}  // namespace

TEST_SUITE("misuse") {
  TEST_CASE("a layer that is a plain member is not left out of a file in silence") {
    const TemporaryFolder folder;
    const Tensor x = Tensor::random({2});
    const auto refusal = [&](const auto& model) {
      return message_of([&] { save_weights(model, folder / "w"); });
    };
    const Forgetful by_value(with_weights());
    Sequential outer;
    outer.add("inner", by_value);
    expect_mentions(refusal(by_value), {"Forgetful", "add_child"});
    expect_mentions(refusal(outer), {"inner (Forgetful)", "add_child"});
    CHECK(distance(compile(by_value, Device(), x.type()).forward(x), with_weights().forward(x)) <
          1e-6);

    const Forgetful by_pointer(std::make_unique<Linear>(with_weights()));
    by_pointer.forward(x);
    expect_mentions(refusal(by_pointer), {"add_child"});
    CHECK(folder.file_count() == 0);

    Forgetful unloaded(LinearConfig{.in_features = 2, .out_features = 2}.init());
    randomize_weights(unloaded, 1);
    expect_mentions(message_of([&] { unloaded.forward(x); }), {"add_child"});
  }

  TEST_CASE("other ways of calling a layer are no such mistake") {
    const std::array<Careful, 2> neighbours;
    const Forgetful without_parameters(ReLUConfig{}.init());
    neighbours[0].forward(without_parameters.forward(Tensor::random({2})));
    CHECK(weights(neighbours[0]).size() == 2);
    CHECK(weights(without_parameters).empty());
  }

  // NOLINTBEGIN(bugprone-use-after-move)
  TEST_CASE("whatever was moved from is an error to use, until it is assigned") {
    const Tensor x = Tensor::random({2});
    Residual block;
    block.set_shortcut("fc", with_weights());
    const Residual kept = block;
    AnyModule held = std::move(block);
    Executable compiled = compile(*held, Device(), x.type());
    Plan plan = Device().plan(Fill{x.type()});
    const std::tuple taken(std::move(held), std::move(compiled), std::move(plan));
    for (const auto& use : std::vector<std::function<void()>>{
             [&] { block.forward(x); }, [&] { to_string(block); }, [&] { weights(block); },
             [&] { block.shortcut(); }, [&] { Sequential().add(block); },
             [&] { summarize(block, {2}); }, [&] { held->forward(x); },
             [&] { Sequential().add(held); }, [&] { compiled.forward(x); },
             [&] { compiled.steps(); }, [&] { plan.run({}, {x}); }}) {
      expect_mentions(message_of(use), {"moved from"});
    }
    block = kept;
    CHECK(distance(block.forward(x), kept.forward(x)) == 0);
  }
  // NOLINTEND(bugprone-use-after-move)

  TEST_CASE("strides follow the kernel size until they are set") {
    AvgPool2dConfig config;
    for (const int size : {3, 2}) {
      config.kernel_size = size;
      CHECK(config == AvgPool2dConfig{.kernel_size = size, .strides = size});
      CHECK(config.init().config().strides[1] == size);
      CHECK(avg_pool2d(Tensor::zeros({6, 6}), config).shape() == Shape{6 / size, 6 / size});
    }
    config.strides = 2;
    config.kernel_size = 4;
    CHECK(config.init().config().strides[0] == 2);
    config.strides = 0;
    CHECK_THROWS_AS(config.init(), InvalidArgument);
  }

  TEST_CASE("numbers load and save alike in a locale whose decimal point has two bytes") {
    setenv("LOCPATH", TARN_LOCALES, 1);
    REQUIRE(std::setlocale(LC_ALL, "ps_AF") != nullptr);
    const auto config = LpPool1dConfig::from_json(R"({"kernel_size": 2, "p": 2.5})");
    const std::string saved = config.to_json();
    std::setlocale(LC_ALL, "C");
    unsetenv("LOCPATH");
    CHECK(config.p == 2.5);
    expect_mentions(saved, {"2.5"});
  }
}
