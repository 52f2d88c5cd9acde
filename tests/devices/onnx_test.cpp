#include <cmath>
#include <regex>
#include <tarn/tarn.hpp>

#include "nn/src/onnx/tensors.hpp"
#include "support/onnx_file.hpp"
#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace tarn::testing::onnx;
namespace fs = std::filesystem;

namespace {

/// Of a graph from "x" to "y".
nn::AnyModule imported(const std::string& graph, int64_t opset = 20) {
  const TemporaryFolder folder;
  nn::AnyModule module =
      nn::load_onnx(folder.write("model.onnx", model(input("x") + graph + output("y"), opset)));
  module->to(device());
  return module;
}

/// It must be the same eagerly and compiled.
Tensor result(const std::string& graph, const Tensor& x, int64_t opset = 20) {
  const nn::AnyModule module = imported(graph, opset);
  Tensor y = module->forward(x.to(device()));
  CHECK(distance(nn::compile(module, device(), x.type()).forward(x.to(device())), y) < 1e-5);
  return y;
}

using Floats = std::vector<float>;

Tensor line(const Floats& values) { return Tensor::from({1, 1, std::ssize(values)}, values); }

std::vector<std::string> layers_of(const nn::Module& module) {
  std::vector<std::string> types;
  for (const nn::AnyModule& child : module.children()) types.push_back(child->type());
  return types;
}

/// The tensors of a node test, in files such as input_0.pb.
Tensors tensors_in(const fs::path& test, const std::string& kind) {
  Tensors all;
  for (fs::path path; exists(path = test / "test_data_set_0" /
                                    (kind + "_" + std::to_string(all.size()) + ".pb"));) {
    nn::onnx::Files file(path);
    all.push_back(file.tensor(file.model()).to(device()));
  }
  return all;
}

void expect_close(const Tensors& got, const Tensors& wanted) {
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    REQUIRE(got[i].shape() == wanted[i].shape());
    CHECK(got[i].dtype() == wanted[i].dtype());
    const Tensor ours = got[i].to(Device()).to(DType::f64);
    const Tensor theirs = wanted[i].to(Device()).to(DType::f64);
    const double tolerance = size_of(got[i].dtype()) == 2 ? 8e-3 : 1e-3;
    const Tensor agrees = (abs(ours - theirs) <= abs(theirs) * tolerance + 1e-6) |
                          (ours == theirs) | (isnan(ours) & isnan(theirs));
    CHECK((!agrees).sum().to_vector()[0] == 0);
  }
}

}  // namespace

TEST_SUITE_BEGIN("onnx");

TEST_CASE("ONNX's own node tests pass, eagerly and compiled, or are refused") {
  // ONNX Runtime contradicts these, and later releases of ONNX corrected or dropped them.
  const std::regex disputed(
      "downsample_scales_.*_align_corners|maxunpool_export_with_output_shape|qk_matmul_softcap|"
      "BFLOAT16");
  int passed = 0;
  for (const fs::path& test : fs::directory_iterator(TARN_ONNX_TESTS)) {
    if (std::regex_search(test.filename().string(), disputed)) continue;
    INFO(test.filename());
    try {
      const nn::AnyModule module = nn::load_onnx(test / "model.onnx");
      const Tensors inputs = tensors_in(test, "input");
      const Tensors outputs = module->forward_all(inputs);
      expect_close(outputs, tensors_in(test, "output"));
      if (!inputs.empty()) expect_close(nn::compile(module, device()).forward_all(inputs), outputs);
      ++passed;
    } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the count shows too many.
    }
  }
  CHECK(passed > 580);
}

TEST_CASE("MaxPool keeps bytes, and MaxUnpool takes its indices") {
  const std::string windows = integers("kernel_shape", {2}) + integers("strides", {2});
  const TemporaryFolder folder;
  const nn::AnyModule module = nn::load_onnx(folder.write(
      "model.onnx", model(input("x", DType::i8) + node("MaxPool", {"x"}, {"v", "i"}, windows) +
                          node("MaxUnpool", {"v", "i"}, {"y"}, windows) + output("y"))));
  const Tensor x = Tensor::from<std::int8_t>({1, 2, 4}, {-128, -7, 5, 5, 127, 0, -3, -2}, device());
  for (const Tensor& y : {module->forward(x), nn::compile(module, device()).forward(x)}) {
    CHECK(y.dtype() == DType::i8);
    CHECK(y.to_vector() == Floats{0, -7, 5, 0, 127, 0, 0, -2});
  }
}

TEST_CASE("Resize places its cells as the file says") {
  const auto resized = [](const Floats& x, float scale, const std::string& attributes) {
    const std::string scales = stored("s", Tensor::from({3}, Floats{1, 1, scale}));
    return result(scales + node("Resize", {"x", "", "s"}, {"y"}, attributes), line(x)).to_vector();
  };
  const std::string asymmetric = text("coordinate_transformation_mode", "asymmetric");
  CHECK(resized({0, 12}, 2, text("mode", "linear")) == Floats{0, 3, 9, 12});
  CHECK(resized({0, 12}, 2, text("mode", "linear") + asymmetric) == Floats{0, 6, 12, 12});
  CHECK(resized({1, 2}, 3, asymmetric) == Floats{1, 1, 2, 2, 2, 2});
  CHECK(resized({1, 2}, 3, asymmetric + text("nearest_mode", "floor")) == Floats{1, 1, 1, 2, 2, 2});
}

TEST_CASE("Pad takes axes, Slice goes backwards, and Reshape allows zeros") {
  const Tensor padded =
      result(list("p", {1, 0}) + list("a", {-1}) + node("Pad", {"x", "p", "", "a"}, {"y"}),
             Tensor::from({1, 2}, {1, 2}));
  CHECK(distance(padded, Tensor::from({1, 3}, {0, 1, 2})) == 0);
  CHECK(result(list("s", {-1}) + list("e", {INT64_MIN}) + list("t", {-2}) +
                   node("Slice", {"x", "s", "e", "", "t"}, {"y"}),
               Tensor::from({4}, {0, 1, 2, 3}))
            .to_vector() == Floats{3, 1});
  CHECK(result(list("s", {0, 5}) + node("Reshape", {"x", "s"}, {"y"}, integer("allowzero", 1)),
               Tensor::zeros({2, 0}))
            .shape() == Shape{0, 5});
}

TEST_CASE("Pad may go round several times") {
  const auto padded = [](const std::string& mode) {
    return result(list("p", {4, 3}) + node("Pad", {"x", "p"}, {"y"}, text("mode", mode)),
                  Tensor::from({3}, {1, 2, 3}))
        .to_vector();
  };
  CHECK(padded("wrap") == Floats{3, 1, 2, 3, 1, 2, 3, 1, 2, 3});
  CHECK(padded("reflect") == Floats{1, 2, 3, 2, 1, 2, 3, 2, 1, 2});
}

TEST_CASE("a row that a huge number masks all over stays finite in 16 bits") {
  const std::string graph =
      stored("masked", Tensor::from<bool>({2, 1}, {true, false})) + scalar("low", -3.4028234e38) +
      node("Where", {"masked", "low", "x"}, {"s"}) + node("Softmax", {"s"}, {"y"});
  for (const DType dtype : {DType::f16, DType::bf16})
    CHECK(result(graph, Tensor::zeros({2, 2}, {}, dtype)).to_vector() == Floats(4, 0.5));
}

TEST_CASE("each opset has its own form of an operator") {
  const Tensor x = Tensor::from({2, 2}, {1, 3, 5, 7});
  const Tensor means = Tensor::from({2, 1}, {2, 6});
  CHECK(distance(result(list("a", {1}) + node("ReduceMean", {"x", "a"}, {"y"}), x, 18), means) ==
        0);
  CHECK(distance(result(node("ReduceMean", {"x"}, {"y"}, integers("axes", {1})), x, 17), means) ==
        0);
  const std::string softmax = node("Softmax", {"x"}, {"y"}, integer("axis", 1));
  CHECK(result(softmax, Tensor::zeros({1, 2, 4}), 12).to_vector()[0] == 0.125);
  CHECK(result(softmax, Tensor::zeros({1, 2, 4}), 13).to_vector()[0] == 0.5);
}

TEST_CASE("ConvTranspose takes auto_pad") {
  const auto spread = [](const std::string& padding) {
    return result(stored("w", line({1, 1, 1})) +
                      node("ConvTranspose", {"x", "w"}, {"y"},
                           integers("strides", {2}) + text("auto_pad", padding)),
                  line({1, 2}))
        .to_vector();
  };
  CHECK(spread("SAME_UPPER") == Floats{1, 1, 3, 2});
  CHECK(spread("SAME_LOWER") == Floats{1, 3, 2, 2});
}

TEST_CASE("integers divide towards 0 with all their bits, and wrap round in a cast") {
  const TemporaryFolder folder;
  const nn::AnyModule module = nn::load_onnx(folder.write(
      "model.onnx",
      model(input("a", DType::i64) + input("b", DType::i64) + node("Div", {"a", "b"}, {"q"}) +
            node("Cast", {"b"}, {"c"}, integer("to", 3)) + output("q") + output("c"))));
  const Tensors results =
      module->forward_all({Tensor::from<int64_t>({3}, {-7, INT64_MAX, 1000}, device()),
                           Tensor::from<int64_t>({3}, {2, 3, 200}, device())});
  CHECK(results[0].to_vector<int64_t>() == std::vector<int64_t>{-3, INT64_MAX / 3, 5});
  CHECK(results[1].to_vector() == Floats{2, 3, -56});
}

TEST_CASE("spelled-out layers are recognised, and give what their nodes give") {
  const Tensor x = Tensor::random({2, 4, 6, 8});
  const Tensor w = Tensor::random({8}, {}, DType::f32, 1);
  const Tensor filter = Tensor::random({3, 4, 3, 3}, {}, DType::f32, 2);
  const auto expect = [&](const std::string& type, const std::string& graph, const Tensor& wanted) {
    CHECK(layers_of(*imported(graph, 17)).back() == type);
    CHECK(imported(graph, 17)->children().size() == (type == "Attention" ? 2 : 1));
    CHECK(distance(result(graph, x, 17), wanted) < 1e-5);
  };
  expect("Swish", node("Sigmoid", {"x"}, {"s"}) + node("Mul", {"s", "x"}, {"y"}), nn::silu(x));
  expect("Gelu",
         scalar("r", std::sqrt(2)) + scalar("1", 1) + scalar("h", 0.5) +
             node("Div", {"x", "r"}, {"a"}) + node("Erf", {"a"}, {"b"}) +
             node("Add", {"b", "1"}, {"c"}) + node("Mul", {"x", "c"}, {"d"}) +
             node("Mul", {"d", "h"}, {"y"}),
         nn::gelu(x));
  const auto norm = [&](int64_t second_axis) {
    return scalar("2", 2) + scalar("e", 1e-3) + stored("w", w) +
           node("ReduceMean", {"x"}, {"m"}, integers("axes", {-1})) +
           node("Sub", {"x", "m"}, {"c"}) + node("Pow", {"c", "2"}, {"p"}) +
           node("ReduceMean", {"p"}, {"v"}, integers("axes", {second_axis})) +
           node("Add", {"v", "e"}, {"a"}) + node("Sqrt", {"a"}, {"s"}) +
           node("Div", {"c", "s"}, {"n"}) + node("Mul", {"n", "w"}, {"y"});
  };
  expect("LayerNormalization", norm(-1), nn::layer_norm(x, {8}, w, {}, 1e-3));
  // This only looks like one.
  const Tensor centred = x - x.mean(-1, keep_axes);
  expect("LayerNormalization", norm(2),
         centred / sqrt((centred * centred).mean(2, keep_axes) + 1e-3) * w);
  const auto attention = [&](int64_t axis) {
    return scalar("4", 4) + node("Transpose", {"x"}, {"k"}, integers("perm", {0, 1, 3, 2})) +
           node("MatMul", {"x", "k"}, {"p"}) + node("Div", {"p", "4"}, {"s"}) +
           node("Softmax", {"s"}, {"w"}, integer("axis", axis)) + node("MatMul", {"w", "x"}, {"y"});
  };
  for (const int axis : {3, 2})
    expect("Attention", attention(axis),
           matmul(nn::softmax(matmul(x, x.transpose(2, 3)) / 4, axis), x));
  const std::string pads = list("p", {0, 0, 0, 1, 0, 0, 1, 2});
  const Tensor padded = pad(x, {0, 1}, {1, 2});
  expect(
      "Conv",
      pads + stored("w", filter) + node("Pad", {"x", "p"}, {"a"}) + node("Conv", {"a", "w"}, {"y"}),
      nn::conv2d(padded, filter));
  for (const std::string kind : {"AveragePool", "MaxPool"}) {
    expect(kind,
           pads + node("Pad", {"x", "p"}, {"a"}) +
               node(kind, {"a"}, {"y"}, integers("kernel_shape", {2, 2})),
           kind == "MaxPool" ? nn::max_pool2d(padded, {.kernel_size = 2, .strides = 1})
                             : nn::avg_pool2d(padded, {.kernel_size = 2, .strides = 1}));
  }
  const nn::AnyModule mean =
      imported(node("ReduceMean", {"x"}, {"y"}, integers("axes", {-1, -2})), 17);
  CHECK(nn::summarize(*mean, x.shape()).rows[1].pooling_work == x.shape().elements());
}

TEST_CASE("shapes choose branches and unroll loops, which leaves only the arithmetic") {
  const std::string body = input("i", DType::i64) + input("go", DType::boolean) + input("parts") +
                           node("Gather", {"x", "i"}, {"row"}) + node("Neg", {"row"}, {"negated"}) +
                           scalar("0", 0, DType::i64) +
                           node("SequenceInsert", {"parts", "negated", "0"}, {"more"}) +
                           output("go") + output("more");
  const std::string reversing =
      node("SequenceEmpty", {}, {"none"}) +
      node("Loop", {"rows", "", "none"}, {"all"}, subgraph("body", body)) +
      node("ConcatFromSequence", {"all"}, {"z"}, integer("axis", 0) + integer("new_axis", 1)) +
      output("z");
  const std::string graph =
      list("2", {2}) + node("Shape", {"x"}, {"rows"}, integer("end", 1)) +
      node("Greater", {"rows", "2"}, {"many"}) +
      node("If", {"many"}, {"y"},
           subgraph("then_branch", reversing) + subgraph("else_branch", output("x")));
  CHECK(result(graph, Tensor::from({3, 1}, {1, 2, 3})).to_vector() == Floats{-3, -2, -1});
  CHECK(result(graph, Tensor::from({2, 1}, {1, 2})).to_vector() == Floats{1, 2});
  CHECK(layers_of(*imported(graph)) == Names{"If"});
}

TEST_CASE("an input that decides a shape is read at each call of an executable") {
  const TemporaryFolder folder;
  const nn::AnyModule module =
      nn::load_onnx(folder.write("model.onnx", model(input("x") + input("shape", DType::i64) +
                                                     node("Reshape", {"x", "shape"}, {"r"}) +
                                                     node("Relu", {"r"}, {"y"}) + output("y"))));
  const nn::Executable compiled = nn::compile(module, device());
  for (const Shape& shape : {Shape{2, 6}, {4, 3}, {2, 6}}) {
    const Tensors inputs{Tensor::random({12}, device()),
                         Tensor::from<int64_t>({2}, shape, device())};
    CHECK(distance(compiled.forward_all(inputs)[0], relu(inputs[0]).reshape(shape)) == 0);
  }
}

TEST_CASE("an imported model trains as the same layers do, and computes in any type") {
  nn::Sequential own;
  own.add("conv",
          nn::Conv2dConfig{.in_channels = 2, .out_channels = 3, .kernel_size = 3, .bias = false}
              .init());
  own.add("norm", nn::BatchNorm2dConfig{.num_features = 3}.init());
  own.add(nn::FlattenConfig{}.init());
  own.add("fc", nn::LinearConfig{.in_features = 12, .out_features = 4}.init());
  nn::randomize_weights(own, 1);
  std::string graph =
      node("Conv", {"x", "conv.weight"}, {"a"}) +
      node("BatchNormalization",
           {"a", "norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"}, {"b"}) +
      scalar("one", 1) + node("Mul", {"b", "one"}, {"c"}) + node("Flatten", {"c"}, {"d"}) +
      node("Gemm", {"d", "fc.weight", "fc.bias"}, {"y"}, integer("transB", 1));
  for (const auto& [path, values] : nn::weights(own)) graph += stored(path, values);
  nn::AnyModule theirs = imported(graph);
  const Tensor x = Tensor::random({5, 2, 4, 4}, device());
  const Tensor labels = Tensor::from<int64_t>({5}, {0, 1, 2, 3, 0});

  const Tensor half =
      nn::compile(*theirs, device(), {x.shape(), DType::f16}).forward(x.to(DType::f16));
  CHECK(half.dtype() == DType::f16);
  CHECK(distance(half, theirs->forward(x)) < 0.02);
  for (nn::Module* each : {static_cast<nn::Module*>(&own), &*theirs}) {
    nn::Trainer trainer(*each, nn::cross_entropy, nn::SGDConfig{.lr = 0.1}, device());
    for (int step = 0; step < 3; ++step) trainer.step(x, labels);
  }
  const NamedTensors learned = nn::weights(*theirs);
  CHECK(learned.size() == nn::weights(own).size());
  for (const auto& [path, values] : nn::weights(own))
    CHECK(distance(learned.at(path), values) < 1e-5);
}

TEST_SUITE_END();
