#include "core/src/files/disk_cache.hpp"

#include <thread>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

namespace fs = std::filesystem;

TEST_SUITE("disk_cache") {
  TEST_CASE("an entry that is cut short or changed is missing, until it is kept again") {
    const TemporaryFolder folder;
    const DiskCache cache(folder / "new/cache", 1 << 20);
    const std::string value("a\0b", 3);
    cache.keep("key", value);
    CHECK(cache.find("key") == value);
    CHECK_FALSE(cache.find("other"));
    const fs::path file = fs::directory_iterator(folder / "new/cache")->path();
    const std::string whole = contents(file);
    for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1),
                                       whole.substr(0, whole.size() - 1) + "c"}) {
      folder.write(file.string(), damaged);
      CHECK_FALSE(cache.find("key"));
    }
    cache.keep("key", value);
    CHECK(cache.find("key") == value);
  }

  TEST_CASE("a folder that cannot be written keeps nothing") {
    const TemporaryFolder folder;
    for (const fs::path& path : {folder.write("file", "") / "cache", fs::path()}) {
      const DiskCache cache(path, 1 << 20);
      cache.keep("key", "value");
      CHECK_FALSE(cache.find("key"));
    }
  }

  TEST_CASE("it stays within its size while threads write, and removes only its own files") {
    const TemporaryFolder folder;
    const fs::path users = folder.write("notes.txt", std::string(100'000, 'x'));
    const DiskCache cache(folder / "", 50'000);
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (char key = 'a'; key <= 'l'; ++key) {
          const std::string value(12'000, key);
          cache.keep({key}, value);
          CHECK(cache.find({key}).value_or(value) == value);
        }
      });
    }
    threads.clear();
    CHECK(folder.file_count() == 1 + 4);
    CHECK(fs::exists(users));
  }
}
