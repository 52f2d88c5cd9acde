// MPI has two binary interfaces, Open MPI's and MPICH's, and an mpi.h describes only one. They have
// the same functions with different handles, so these few are declared here for both.

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "backends/mpi/launcher.hpp"
#include "core/src/scratch.hpp"
#include "core/src/text.hpp"
#include "tarn/error.hpp"

namespace tarn::mpi {
namespace {

constexpr int thread_serialized = 2;
/// MPI counts in int.
constexpr int64_t most_at_once = 1 << 30;

template <class Handle>
struct Constants {
  Handle world, byte, f32, f64, sum;
  std::intptr_t in_place;
};

void* symbol_in(void* library, const char* name) {
  if (void* address = dlsym(library, name)) return address;
  throw Unsupported(fmt::format("the MPI library has no {}", name));
}

template <class... Arguments>
class Function {
 public:
  Function(void* library, const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Arguments...)>(symbol_in(library, name))) {}

  void operator()(Arguments... arguments) const {
    if (const int status = address_(arguments...); status != 0)
      throw Error(fmt::format("{} failed with the code {}", name_, status));
  }

 private:
  const char* name_;
  int (*address_)(Arguments...);
};

template <class Handle>
class Mpi final : public Transport {
 public:
  Mpi(void* library, const Constants<Handle>& constants) : library_(library), mpi_(constants) {
    int was_started = 0;
    Function<int*>(library, "MPI_Initialized")(&was_started);
    is_ours_ = was_started == 0;
    if (int granted = 0; is_ours_)
      Function<int*, char***, int, int*>(library, "MPI_Init_thread")(nullptr, nullptr,
                                                                     thread_serialized, &granted);
    for (Handle* own : {&for_bytes_, &for_sums_})
      Function<Handle, Handle*>(library, "MPI_Comm_dup")(mpi_.world, own);
    Function<Handle, int*>(library, "MPI_Comm_rank")(mpi_.world, &rank_);
    Function<Handle, int*>(library, "MPI_Comm_size")(mpi_.world, &count_);
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }

  void gather(const void* own, void* all, int bytes) override {
    allgather_(own, bytes, mpi_.byte, all, bytes, mpi_.byte, for_bytes_);
  }

  void broadcast(void* data, int64_t bytes, int from_rank) override {
    for (int64_t done = 0; done < bytes; done += most_at_once)
      bcast_(advanced(data, done), piece_of(bytes - done), mpi_.byte, from_rank, for_bytes_);
  }

  void sum(void* values, int64_t count, DType dtype, Stream /*stream*/) override {
    for (int64_t done = 0; done < count; done += most_at_once)
      allreduce_(mpi_.in_place, advanced(values, done * size_of(dtype)), piece_of(count - done),
                 dtype == DType::f64 ? mpi_.f64 : mpi_.f32, mpi_.sum, for_sums_);
  }

  bool is_open() const override {
    int is_finished = 0;
    Function<int*>(library_, "MPI_Finalized")(&is_finished);
    return is_finished == 0;
  }

  void finish() override {
    if (is_ours_) Function<>(library_, "MPI_Finalize")();
  }

 private:
  static int piece_of(int64_t left) { return static_cast<int>(std::min(left, most_at_once)); }

  void* library_;
  Constants<Handle> mpi_;
  Function<const void*, int, Handle, void*, int, Handle, Handle> allgather_{library_,
                                                                            "MPI_Allgather"};
  Function<void*, int, Handle, int, Handle> bcast_{library_, "MPI_Bcast"};
  Function<std::intptr_t, void*, int, Handle, Handle, Handle> allreduce_{library_, "MPI_Allreduce"};
  bool is_ours_ = false;
  Handle for_bytes_{};
  Handle for_sums_{};
  int rank_ = 0;
  int count_ = 0;
};

void* open_library(const Launch& launch) {
  std::vector<const char*> files{"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
  if (launch.suits_mpich) std::ranges::rotate(files, files.begin() + 1);
  if (const char* chosen = std::getenv("TARN_MPI_LIBRARY")) files = {chosen};
  std::string reason;
  // A copy that the process has already comes first. Open MPI's plug-ins need its symbols.
  for (const int mode : {RTLD_NOLOAD, 0}) {
    for (const char* file : files) {
      if (void* library = dlopen(file, RTLD_LAZY | RTLD_GLOBAL | mode)) return library;
      if (mode == 0 && reason.empty()) reason = dlerror();
    }
  }
  throw Unsupported(fmt::format("MPI cannot be loaded ({})", printable(reason)));
}

}  // namespace

std::unique_ptr<Transport> start(const Launch& launch) {
  void* library = open_library(launch);
  if (dlsym(library, "ompi_mpi_comm_world") != nullptr) {
    // A program that links Open MPI has its own copies of these objects, which the library uses.
    const auto object = [](const char* name) { return symbol_in(RTLD_DEFAULT, name); };
    return std::make_unique<Mpi<void*>>(
        library, Constants<void*>{object("ompi_mpi_comm_world"), object("ompi_mpi_byte"),
                                  object("ompi_mpi_float"), object("ompi_mpi_double"),
                                  object("ompi_mpi_op_sum"), 1});
  }
  if (dlsym(library, "MPIR_Dup_fn") != nullptr) {
    return std::make_unique<Mpi<int>>(
        library, Constants<int>{0x44000000, 0x4c00010d, 0x4c00040a, 0x4c00080b, 0x58000003, -1});
  }
  throw Unsupported("the MPI library is neither Open MPI nor one with MPICH's interface");
}

}  // namespace tarn::mpi
