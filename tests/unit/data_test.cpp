#include <atomic>
#include <fstream>
#include <numeric>
#include <set>
#include <tarn/tarn.hpp>
#include <thread>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace std::string_literals;

namespace {

Tensor counting(const Shape& shape) {
  std::vector<int64_t> values(shape.elements());
  std::iota(values.begin(), values.end(), 1);
  return Tensor::from(shape, values);
}

/// A million samples, which counts how many were asked for.
struct Endless final : nn::Dataset {
  int64_t size() const override { return 1'000'000; }
  nn::Batch sample(int64_t /*index*/, std::uint64_t /*seed*/) const override {
    ++asked;
    return {{Tensor::zeros({1})}, {}};
  }
  mutable std::atomic<int> asked = 0;
};

class Pictures : public TemporaryFolder {
 public:
  void add(const std::string& name, const Shape& shape, double level = 0.2) const {
    std::filesystem::create_directories((*this / name).parent_path());
    save_picture(*this / name, Tensor::full({shape}, level));
  }
};

}  // namespace

TEST_SUITE("data") {
  TEST_CASE_FIXTURE(TemporaryFolder, "IDX files, plain and gzipped") {
    const std::string shorts = "\0\0\x0b\2\0\0\0\1\0\0\0\2\1\2\xff\xfe"s;
    CHECK(distance(nn::load_array(write("a", shorts)), Tensor::from({1, 2}, {258, -2})) == 0);
    CHECK(nn::load_array(write("a", "\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"s)).to_vector()[0] == 1.5);
    CHECK(distance(nn::load_array("tests/data/counting.idx.gz"), counting({2, 2, 3})) == 0);

    const auto refusal = [&](const std::string& bytes) {
      return message_of([&] { nn::load_array(write("bad", bytes)); });
    };
    const std::string zipped = contents("tests/data/counting.idx.gz");
    expect_mentions(refusal(shorts.substr(0, 15)), {"bad: ", "truncated"});
    expect_mentions(refusal(shorts + "x"), {"bytes follow"});
    expect_mentions(refusal("\0\0\x08\2\x7f\xff\xff\xff\x7f\xff\xff\xff"s), {"truncated"});
    expect_mentions(refusal(zipped.substr(0, zipped.size() - 3)), {"truncated"});
    expect_mentions(refusal("1,2,3\n"), {"not a .npy file"});
  }

  TEST_CASE_FIXTURE(TemporaryFolder, "a plain array is read only where it is used") {
    save_npy(*this / "a.npy", Tensor::zeros({2, 3}, {}, DType::u8));
    write("a.idx", "\0\0\x08\2\0\0\0\2\0\0\0\3\0\0\0\0\0\0"s);
    for (const char* name : {"a.npy", "a.idx"}) {
      const Tensor array = nn::load_array(*this / name);
      const nn::Arrays samples(array, counting({2}));
      std::fstream(*this / name).seekp(-1, std::ios::end).put(7);
      CHECK(samples.sample(1, 0).inputs[0].to_vector<int>() == std::vector{0, 0, 7});

      array.copy_from(counting({2, 3}));
      CHECK(contents(*this / name).back() == 7);
      const std::string whole = contents(*this / name);
      expect_mentions(message_of([&] { nn::load_array(write("bad", whole + "x")); }),
                      {"bytes follow"});
      expect_mentions(
          message_of([&] { nn::load_array(write("bad", whole.substr(0, whole.size() - 1))); }),
          {"truncated"});
    }
  }

  TEST_CASE("arrays give the same samples and checksum in any layout") {
    const Tensor dense = counting({3, 2, 4, 5});
    const nn::Arrays strided(dense.to(MemoryFormat::channels_last), counting({3}));
    CHECK(strided.sample(2, 0).inputs[0].is_dense());
    CHECK(distance(strided.sample(2, 0).inputs[0], dense.slice(0, 2, 3)) == 0);
    CHECK(strided.fingerprint() == nn::Arrays(dense, counting({3})).fingerprint());
  }

  TEST_CASE("the checksum covers all of a small array, and pieces throughout a large one") {
    const auto notices = [](int64_t samples, int64_t changed) {
      const Tensor array = Tensor::zeros({samples, 1 << 19}, {}, DType::u8);
      const nn::Arrays data(array, counting({samples}));
      const std::string before = data.fingerprint();
      array.data<std::uint8_t>()[changed << 19] = 1;
      return data.fingerprint() != before;
    };
    CHECK(notices(128, 127));
    CHECK(notices(192, 190));
    CHECK(!notices(192, 191));
  }

  TEST_CASE("an epoch has every sample once, in an order of its own, and a short last batch") {
    nn::DataLoader data(nn::Arrays(counting({10, 1}), counting({10})), {.batch = 4});
    std::set<std::vector<int>> orders;
    for (int epoch = 0; epoch < 3; ++epoch) {
      std::vector<int> order, sizes;
      for (const nn::Batch& batch : data) {
        CHECK(batch.inputs[0].to_vector() == batch.targets[0].to_vector());
        for (const int label : batch.targets[0].to_vector<int>()) order.push_back(label);
        sizes.push_back(static_cast<int>(batch.size()));
      }
      CHECK(sizes == std::vector{4, 4, 2});
      CHECK(std::ranges::is_permutation(order, counting({10}).to_vector<int>()));
      orders.insert(order);
    }
    CHECK(orders.size() == 3);
    expect_mentions(message_of([] { nn::Arrays(counting({10, 1}), counting({9})); }), {"10", "9"});
  }

  TEST_CASE("a batch depends on the seed and its position, and not on the threads") {
    const nn::Arrays arrays(Tensor::random({20, 3, 9, 8}), counting({20}),
                            {.augmentation = {.crop = "resized", .horizontal_flip = 0.5}});
    nn::DataLoader one(arrays, {.batch = 6, .threads = 1}),
        many(arrays, {.batch = 6, .threads = 5}), reseeded(arrays, {.batch = 6, .seed = 1});
    for (int i = 0; i < 6; ++i) one.next();
    many.next();
    many.seek(6);
    reseeded.seek(6);
    const Tensor expected = one.next().inputs[0];
    CHECK(distance(many.next().inputs[0], expected) == 0);
    CHECK(distance(reseeded.next().inputs[0], expected) > 0);
  }

  TEST_CASE("labels for each pixel move with their picture, to every place") {
    const Tensor cells = counting({1, 3, 4});
    const nn::Arrays arrays(cells.unsqueeze(1).to(DType::f32), cells,
                            {.augmentation = {.crop = "random",
                                              .padding = 1,
                                              .horizontal_flip = 0.5,
                                              .vertical_flip = 0.5},
                             .padding_label = -100});
    std::set<std::vector<float>> seen;
    for (int seed = 0; seed < 300; ++seed) {
      const nn::Batch one = arrays.sample(0, seed);
      const Tensor x = one.inputs[0].squeeze(1);
      REQUIRE(distance(where(x == 0, -100, x), one.targets[0]) == 0);
      seen.insert(x.to_vector());
    }
    CHECK(seen.size() == 3 * 3 * 2 * 2);
    CHECK(seen.contains({0, 0, 0, 0, 3, 2, 1, 0, 7, 6, 5, 0}));
  }

  TEST_CASE("the loader works ahead, but only so far") {
    const auto endless = std::make_shared<Endless>();
    nn::DataLoader data(endless, {.batch = 10, .threads = 2});
    data.next();
    while (endless->asked < 30) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    CHECK(endless->asked <= 31);
  }

  TEST_CASE_FIXTURE(Pictures, "a folder as people have them") {
    add("train/dog/a.PNG", {1, 9, 7});
    add("train/dog/more/b.png", {4, 5, 12});
    add("train/cat/c.JPG", {3, 16, 16});
    add("train/.cache/d.png", {3, 4, 4});
    write("train/cat/._c.JPG", "resource fork");
    write("train/cat/notes.txt", "");
    write("train/README", "");
    std::filesystem::create_directory_symlink("..", *this / "train/dog/loop");
    nn::FolderOptions options{{.resize = {4}, .crop = {4}}};
    const nn::PictureFolder folder(*this / "train", options);
    CHECK(folder.classes() == std::vector<std::string>{"cat", "dog"});
    CHECK(folder.other_files() == std::vector<std::string>{"README", "cat/notes.txt"});
    const nn::Batch all = nn::DataLoader(folder, {.shuffle = false}).next();
    CHECK(distance(all.inputs[0], Tensor::full({{3, 3, 4, 4}}, 0.2)) < 0.01);
    CHECK(all.targets[0].to_vector<int>() == std::vector{0, 1, 1});

    add("test/dog/e.png", {3, 4, 4});
    options.classes = folder.classes();
    CHECK(nn::PictureFolder(*this / "test", options).sample(0, 0).targets[0].to_vector()[0] == 1);
    add("test/dogs/f.png", {3, 4, 4});
    expect_mentions(message_of([&] { nn::PictureFolder(*this / "test", options); }),
                    {"test/dogs", "no such class"});
    expect_mentions(message_of([&] { nn::DataLoader(nn::PictureFolder(*this / "train")).next(); }),
                    {"train/dog/", "one size"});
  }

  TEST_CASE_FIXTURE(Pictures, "an unreadable picture is named, and can be repaired") {
    add("cat/a.png", {3, 4, 4});
    write("cat/b.png", contents(*this / "cat/a.png").substr(0, 40));
    nn::DataLoader data(nn::PictureFolder(*this / ""));
    expect_mentions(message_of([&] { data.next(); }), {"cat/b.png: "});
    add("cat/b.png", {3, 4, 4});
    CHECK(data.next().size() == 2);
  }
}
