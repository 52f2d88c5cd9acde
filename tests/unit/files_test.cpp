#include <sys/wait.h>

#include <cmath>
#include <csignal>
#include <tarn/files.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;
using namespace std::string_literals;
namespace fs = std::filesystem;

namespace {

std::string with_length(const std::string& header, int length_bytes) {
  std::string length(length_bytes, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                char version = 1, const std::string& fortran = "False") {
  const std::string header =
      "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY"s + version + '\0' + with_length(header, version == 1 ? 2 : 4) + data;
}

}  // namespace

TEST_SUITE("files") {
  TEST_CASE(".npy files of any version, order and integer type read the same") {
    const TemporaryFolder folder;
    for (const std::string& bytes :
         {npy("|u1", "(2, 2)", "\1\2\3\4"), npy("|i1", "(2L, 2L)", "\1\3\2\4", 2, "True"),
          npy(">i2", "(2,2,)", "\0\1\0\2\0\3\0\4"s, 3), npy("<u2", "(2, 2)", "\1\0\2\0\3\0\4\0"s),
          npy(">f2", "(2, 2)", "\x3c\0\x40\0\x42\0\x44\0"s)}) {
      CHECK(distance(load_npy(folder.write("x.npy", bytes)), Tensor::from({2, 2}, {1, 2, 3, 4})) ==
            0);
    }
    CHECK(load_npy(folder.write("x.npy", npy("|i1", "()", "\xff"))).to_vector() ==
          std::vector<float>{-1});
  }

  TEST_CASE("files that NumPy and safetensors wrote") {
    const Tensor expected = Tensor::from({2, 3}, {0, 1, 2, 3, 4, 5});
    CHECK(distance(load_npy("tests/data/fortran.npy"), expected) == 0);
    CHECK(distance(load_safetensors("tests/data/small.safetensors").at("w"), expected) == 0);
  }

  TEST_CASE("tensors of every type and view come back from .npy and safetensors") {
    const TemporaryFolder folder;
    for (const DType dtype :
         {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i32, DType::i64, DType::u8}) {
      for (const Tensor& x : {Tensor::from({2, 3}, {1, 2, 3, 4, 5, 6}).to(dtype).permute({1, 0}),
                              Tensor::zeros({0, 2}, {}, dtype), Tensor::zeros({3}, {}, dtype)}) {
        save_npy(folder / "x.npy", x);
        CHECK(distance(load_npy(folder / "x.npy"), x) == 0);
        save_safetensors(folder / "x.safetensors", {{"a \"é\"\n", x}, {"b", Tensor::random({5})}});
        const Tensor loaded = load_safetensors(folder / "x.safetensors").at("a \"é\"\n");
        CHECK(distance(loaded, x) == 0);
        CHECK(loaded.dtype() == dtype);
      }
    }
  }

  TEST_CASE("a damaged file is refused with its cause, before anything is allocated") {
    const TemporaryFolder folder;
    const auto npy_refusal = [&](const std::string& bytes) {
      return message_of([&] { load_npy(folder.write("bad.npy", bytes)); });
    };
    const auto weights_refusal = [&](const std::string& header, const std::string& data) {
      return message_of([&] {
        load_safetensors(folder.write("bad.safetensors", with_length(header, 8) + data));
      });
    };
    const int64_t allocations = Device().memory_use().allocations;
    expect_mentions(npy_refusal(npy("<f4", "(1000000, 1000000)", "abcd")),
                    {"bad.npy", "truncated"});
    expect_mentions(npy_refusal(npy("<f4", "(9999999999, 9999999999)", "")), {"too large"});
    expect_mentions(npy_refusal(npy("<f4", "(-1,)", "")), {"negative"});
    expect_mentions(npy_refusal(npy("<c8", "(1,)", "abcdefgh")), {"<c8", "astype"});
    expect_mentions(npy_refusal(npy("<f4", "(1,)", "abcd", 4)), {"version 4"});
    expect_mentions(npy_refusal("PK\3\4"), {".npz"});
    expect_mentions(npy_refusal(""), {"not a .npy"});
    expect_mentions(
        weights_refusal(
            R"({"w":{"dtype":"F32","shape":[1000000000],"data_offsets":[0,4000000000]}})", "abcd"),
        {"truncated"});
    expect_mentions(
        weights_refusal(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "abcd"),
        {R"("w")", "do not span"});
    expect_mentions(
        weights_refusal(
            R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},"b":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})",
            "abcd"),
        {"overlaps"});
    expect_mentions(weights_refusal(R"({"w":7})", ""), {R"("dtype" is missing)"});
    expect_mentions(weights_refusal("PK", ""), {"not a safetensors file"});
    CHECK(Device().memory_use().allocations == allocations);
  }

  TEST_CASE("bool, narrow integers and 8-bit floats are widened") {
    const TemporaryFolder folder;
    const auto values = [&](const std::string& type, const std::string& data) {
      const std::string header = R"({"w":{"dtype":")" + type +
                                 R"(","shape":[2],"data_offsets":[0,)" +
                                 std::to_string(data.size()) + "]}}";
      return load_safetensors(folder.write("w", with_length(header, 8) + data)).at("w").to_vector();
    };
    CHECK(values("BOOL", "\1\0"s) == std::vector<float>{1, 0});
    CHECK(values("I8", "\xff\x7f") == std::vector<float>{-1, 127});
    CHECK(values("U16", "\xff\xff\1\0"s) == std::vector<float>{65535, 1});
    CHECK(values("F8_E4M3", "\xfe\x01") == std::vector<float>{-448, 0x1p-9});
    CHECK(std::isnan(values("F8_E4M3", "\x7f\x01")[0]));
    CHECK(values("F8_E5M2", "\x7b\xbc") == std::vector<float>{57344, -1});
  }

  TEST_CASE("a write that is killed leaves nothing behind") {
    const TemporaryFolder folder;
    const fs::path old = folder.write("old.npy", "precious");
    if (fork() == 0) {
      PendingFile file(old);
      file.write("half");
      std::raise(SIGKILL);
    }
    int status = 0;
    wait(&status);
    CHECK(WIFSIGNALED(status));
    CHECK(folder.file_count() == 1);
    CHECK(contents(old) == "precious");
  }

  TEST_CASE(
      "an output appears whole or not at all, and keeps the old file's links and permissions") {
    const TemporaryFolder folder;
    const fs::path old = folder.write("old.npy", "precious");
    fs::permissions(old, fs::perms::owner_read | fs::perms::owner_write);
    fs::create_symlink(old, folder / "link.npy");
    PendingFile(old).write("abandoned");
    CHECK(contents(old) == "precious");
    save_npy(folder / "link.npy", Tensor::zeros({1}));
    CHECK(load_npy(old).shape() == Shape{1});
    CHECK(fs::status(old).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    const PendingFile unwritten(folder / "new.npy");
    CHECK(folder.file_count() == 2);
    fs::remove(old);
    save_npy(folder / "link.npy", Tensor::zeros({2}));
    CHECK(load_npy(old).shape() == Shape{2});
  }
}
