#include "core/src/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace tarn {

Tensor map_file(const std::filesystem::path& path) {
  const int64_t size = BinaryReader(path).remaining();
  if (size == 0) throw InvalidArgument("it is empty");
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Without MAP_NORESERVE, a file that is larger than the memory would be refused.
  void* memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  close(descriptor);
  if (memory == MAP_FAILED) throw Error("cannot read it: " + last_error());
  return Tensor::borrow(memory, {{size}, DType::u8}, {},
                        {memory, [size](void* old) { munmap(old, size); }});
}

Tensor map_array(const std::filesystem::path& path, int64_t offset, const TensorType& type) {
  const Tensor bytes = map_file(path);
  if (bytes.shape()[0] - offset != type.bytes() || offset % size_of(type.dtype) != 0) return {};
  return Tensor::borrow(bytes.data<std::uint8_t>() + offset, type, {},
                        std::make_shared<Tensor>(bytes));
}

}  // namespace tarn
