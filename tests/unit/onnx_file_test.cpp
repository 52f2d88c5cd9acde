#include "support/onnx_file.hpp"

#include <tarn/tarn.hpp>

#include "support/shell.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace tarn::testing::onnx;
namespace fs = std::filesystem;

namespace {

class Folder : public Shell {
 public:
  nn::AnyModule open(const std::string& bytes) const {
    return nn::load_onnx(write("model.onnx", bytes));
  }

  template <class Kind = InvalidArgument>
  std::string refusal(const std::string& bytes) const {
    return message_of<Kind>([&] { open(bytes)->forward(Tensor::zeros({2})); });
  }
};

std::string from_x_to_y(const std::string& graph) {
  return model(input("x") + graph + output("y"));
}

std::string adding(const std::string& location, const std::string& offset = "0") {
  return from_x_to_y(external("w", {2}, location, offset) + node("Add", {"x", "w"}, {"y"}));
}

std::vector<float> on_zeros(const fs::path& path) {
  return nn::load_onnx(path)->forward(Tensor::zeros({2})).to_vector();
}

/// A convolution of three channels and a mean, with the names that PyTorch's older exporter gives.
std::string classifier() {
  return model(input("picture", DType::f32, Shape{-1, 3, 4, 4}) +
               stored("body.0.weight", Tensor::random({2, 3, 1, 1})) +
               node("Conv", {"picture", "body.0.weight"}, {"a"}, named("/body/body.0/Conv")) +
               node("GlobalAveragePool", {"a"}, {"b"}, named("/body/body.1/GlobalAveragePool")) +
               node("Shape", {"b"}, {"s"}, integer("end", 2) + named("/Shape")) +
               node("Reshape", {"b", "s"}, {"scores"}, named("/Reshape")) + output("scores"));
}

}  // namespace

TEST_SUITE_BEGIN("onnx_files");

TEST_CASE_FIXTURE(Folder, "one message lists all that is missing, wherever it is") {
  const std::string branch = node("Det", {"x"}, {"d"}) + output("d");
  const std::string bytes =
      from_x_to_y(node("LSTM", {"x"}, {"a"}) +
                  node("Fancy", {"a"}, {"b"}, field(7, "com.example")) +
                  node("Relu", {"b"}, {"c"}, integer("leak", 1)) + node("Inner", {"c"}, {"e"}) +
                  node("If", {"e"}, {"y"},
                       subgraph("then_branch", branch) + subgraph("else_branch", branch))) +
      function("Inner", {"p"}, {"q"}, node("Tan", {"p"}, {"q"}, "", 7));
  expect_mentions(refusal<Unsupported>(bytes),
                  {"Det, LSTM, Relu with the attribute leak, Tan, com.example.Fancy"});
  expect_mentions(tarn("run model.onnx --input x.npy --output y.npy", 3), {"model.onnx", "LSTM"});
}

TEST_CASE_FIXTURE(Folder,
                  "every truncation of a file is an error, and so is a graph that makes no sense") {
  const std::string whole = classifier();
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_THROWS_AS(open(whole.substr(0, size)), InvalidArgument);
  tarn("summary model.onnx", 2);
  expect_mentions(refusal(from_x_to_y(node("Relu", {"z"}, {"y"}))), {"nothing makes", "z"});
  expect_mentions(refusal(from_x_to_y(node("Add", {"x", "z"}, {"y"}) + node("Relu", {"y"}, {"z"}))),
                  {"cycle"});
  expect_mentions(refusal(from_x_to_y(node("Relu", {"x"}, {"y"}) + node("Neg", {"x"}, {"y"}))),
                  {"two values"});
  expect_mentions(refusal(from_x_to_y(node("Add", {"x"}, {"y"}))), {"input 2 is missing"});
  expect_mentions(
      refusal(from_x_to_y(field(5, header("y", {{1 << 20, 1 << 20}}) + field(9, "1234")))),
      {"gives 4"});
}

TEST_CASE_FIXTURE(Folder,
                  "nodes may come in any order, and functions take their caller's attributes") {
  const std::string reference = attribute("axis", 2, field(21, "along"));
  const nn::AnyModule module =
      open(from_x_to_y(node("Twice", {"a"}, {"y"}, integer("along", 1) + named("pair")) +
                       node("Neg", {"x"}, {"a"})) +
           function("Twice", {"p"}, {"q"}, node("Concat", {"p", "p"}, {"q"}, reference, 7)));
  CHECK(distance(module->forward(Tensor::from({1, 1}, {3})), Tensor::from({1, 2}, {-3, -3})) == 0);
  CHECK(module->child("pair").type() == "Concat");
}

TEST_CASE_FIXTURE(Folder, "nesting, functions that multiply and endless loops have limits") {
  const std::string calls = from_x_to_y(node("F0", {"x"}, {"y"}));
  expect_mentions(refusal(calls + function("F0", {"p"}, {"q"}, node("F0", {"p"}, {"q"}, "", 7))),
                  {"32 deep"});
  std::string doubling = calls + function("F30", {"p"}, {"q"}, node("Neg", {"p"}, {"q"}, "", 7));
  for (int i = 0; i < 30; ++i) {
    const std::string next = "F" + std::to_string(i + 1);
    doubling += function("F" + std::to_string(i), {"p"}, {"q"},
                         node(next, {"p"}, {"r"}, "", 7) + node(next, {"r"}, {"q"}, "", 7));
  }
  expect_mentions(refusal(doubling), {"more than"});
  const std::string idle = input("i", DType::i64) + input("go", DType::boolean) + input("v") +
                           output("go") + output("v");
  expect_mentions(
      refusal<Unsupported>(from_x_to_y(node("Loop", {"", "", "x"}, {"y"}, subgraph("body", idle)))),
      {"unroll"});
}

TEST_CASE_FIXTURE(Folder, "two models in one folder each get their own external data") {
  write("a.data", raw(Tensor::from({3}, {1, 2, 3})));
  write("b.data", raw(Tensor::from({2}, {8, 9})));
  CHECK(on_zeros(write("a.onnx", adding("a.data", "4"))) == std::vector<float>{2, 3});
  CHECK(on_zeros(write("b.onnx", adding("b.data"))) == std::vector<float>{8, 9});
  expect_mentions(refusal(adding("b.data", "4")), {"b.data", "truncated"});
  expect_mentions(refusal(adding("c.data")), {"c.data", "cannot open"});
}

TEST_CASE_FIXTURE(Folder,
                  "external data stays in the model's folder, but for the links of a hub's cache") {
  for (const char* name : {"blobs", "snapshot", "other"}) fs::create_directory(*this / name);
  const fs::path weights = write("blobs/1", raw(Tensor::from({2}, {4, 5})));
  write("blobs/2", adding("model.data"));
  fs::create_symlink("../blobs/1", *this / "snapshot/model.data");
  fs::create_symlink("../blobs/2", *this / "snapshot/model.onnx");
  CHECK(on_zeros(*this / "snapshot/model.onnx") == std::vector<float>{4, 5});

  fs::create_symlink("../blobs/1", *this / "other/link");
  for (const std::string& location :
       Names{weights.string(), "../blobs/1", "a/../../blobs/1", "link"})
    expect_mentions(message_of([&] { on_zeros(write("other/model.onnx", adding(location))); }),
                    {"model's folder"});
}

TEST_CASE_FIXTURE(Folder,
                  "layers and weights have their own names, and inputs their declared shapes") {
  const nn::AnyModule module = open(classifier());
  std::vector<std::string> paths;
  for (const nn::Summary::Row& row : nn::summarize(*module, {5, 3, 4, 4}).rows)
    paths.push_back(row.path + " " + row.type);
  CHECK(paths == Names{" ONNX", "body Module", "body.0 Conv", "body.1 GlobalAveragePool",
                       "Reshape Reshape"});
  CHECK(nn::weights(*module).begin()->first == "body.0.weight");
  expect_mentions(message_of([&] { module->forward(Tensor::zeros({1, 3, 4, 5})); }),
                  {"picture", "[batch, 3, 4, 4]"});
  expect_mentions(tarn("summary model.onnx"), {"Input: [1, 3, 4, 4] f32", "Parameters: 6"});
}

TEST_CASE_FIXTURE(Folder, "weights that an exporter stored once are learned apart") {
  const nn::AnyModule module =
      open(from_x_to_y(stored("a", Tensor::zeros({2})) + node("Identity", {"a"}, {"b"}) +
                       node("Sum", {"x", "a", "b"}, {"y"})));
  CHECK(nn::weights(*module).size() == 2);
  const auto twice = [&](const Tensor& values) {
    return open(from_x_to_y(stored("a", values) + node("Sum", {"x", "a", "a"}, {"y"})))
        ->parameter_count();
  };
  CHECK(twice(Tensor::zeros({2})) == 4);
  CHECK(twice(Tensor::random({2})) == 2);
}

TEST_CASE_FIXTURE(
    Folder, "the command prepares a picture, fine-tunes the model, and loads the new weights") {
  nn::AnyModule module = open(classifier());
  save_picture(*this / "in.png", Tensor::random({3, 9, 12}) / 2 + 0.5);
  tarn(
      "run model.onnx --input in.png --output y.npy --resize 6 --crop 4 --mean 0.1,0.2,0.3 --std "
      "0.5");
  const nn::PictureSettings settings{{6}, {4}, {0.1, 0.2, 0.3}, {0.5}};
  CHECK(distance(load("y.npy"), module->forward(settings.apply(load_picture(*this / "in.png")))) <
        1e-6);

  const Tensor data = Tensor::random({6, 3, 4, 4});
  const Tensor labels = Tensor::from<int64_t>({6}, {0, 1, 0, 1, 1, 1});
  save_npy(*this / "data.npy", data);
  save_npy(*this / "labels.npy", labels);
  tarn(
      "train model.onnx --data data.npy --labels labels.npy --optimizer sgd --lr 0.5 --output "
      "w.safetensors");
  tarn("run model.onnx --weights w.safetensors --input data.npy --output y.npy");
  nn::Trainer(*module, nn::cross_entropy, nn::SGDConfig{.lr = 0.5}).step(data, labels);
  CHECK(distance(load("y.npy"), module->forward(data)) < 1e-6);
}

TEST_CASE_FIXTURE(Folder, "a picture arrives as the model declares it") {
  const Tensor pixels = (Tensor::random({1, 3, 2, 5}) * 100 + 100).to(DType::u8);
  save_picture(*this / "in.png", pixels);
  open(model(input("x", DType::u8, Shape{1, -1, -1, 3}) + node("Identity", {"x"}, {"y"}) +
             output("y")));
  tarn("run model.onnx --input in.png --output y.npy");
  CHECK(distance(load("y.npy"), pixels.permute({0, 2, 3, 1})) == 0);
}

TEST_CASE_FIXTURE(Folder, "the manual's table of operators is current") {
  CHECK_MESSAGE(contents("docs/onnx.md").ends_with(tarn("operators")),
                "end docs/onnx.md with: tarn operators");
}

TEST_SUITE_END();
