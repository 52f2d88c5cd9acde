#pragma once

// The instructions that move data, with stand-ins for older GPUs.

#include "array.cuh"

/// The type of an address says which memory it is in.
using SharedAddress = u32;
using GlobalAddress = u64;

extern __shared__ __align__(128) u8 shared_memory[];

inline SharedAddress in_shared(u32 offset) {
  return __cvta_generic_to_shared(shared_memory) + offset;
}

/// Keeps the compiler from taking a sum apart, so that a constant that is added later goes into the
/// load or store itself.
inline SharedAddress sealed(SharedAddress address) {
  asm("" : "+r"(address));
  return address;
}
inline GlobalAddress sealed(GlobalAddress address) {
  asm("" : "+l"(address));
  return address;
}

// ---- Between memory and registers.
// Written as `if`, the condition would become a branch for each cell, and loads would not overlap.

/// Registers for so many bytes. Fewer than four sit in the low end of one.
template <int bytes>
using Words = Array<u32, (bytes + 3) / 4>;

// Assembly must be one literal, so macros spell it out for each kind of memory.
// clang-format off
#define TARN_IF(wanted, instruction) \
  "{ .reg .pred p; setp.ne.u32 p, " wanted ", 0; @p " instruction "; }"

#define TARN_LOAD(ld, from)                                                                     \
  if constexpr (bytes == 1)                                                                     \
    asm volatile(TARN_IF("%2", ld ".u8 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted));            \
  if constexpr (bytes == 2)                                                                     \
    asm volatile(TARN_IF("%2", ld ".u16 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted));           \
  if constexpr (bytes == 4)                                                                     \
    asm volatile(TARN_IF("%2", ld ".u32 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted));           \
  if constexpr (bytes == 8)                                                                     \
    asm volatile(TARN_IF("%3", ld ".v2.u32 {%0, %1}, [%2]")                                     \
                 : "+r"(w[0]), "+r"(w[1]) : from, "r"(wanted));                                 \
  if constexpr (bytes >= 16)                                                                    \
    asm volatile(TARN_IF("%5", ld ".v4.u32 {%0, %1, %2, %3}, [%4]")                             \
                 : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : from, "r"(wanted))

#define TARN_STORE(st, to)                                                                      \
  if constexpr (bytes == 1)                                                                     \
    asm volatile(TARN_IF("%0", st ".u8 [%1], %2") :: "r"(wanted), to, "r"(w[0]));               \
  if constexpr (bytes == 2)                                                                     \
    asm volatile(TARN_IF("%0", st ".u16 [%1], %2") :: "r"(wanted), to, "r"(w[0]));              \
  if constexpr (bytes == 4)                                                                     \
    asm volatile(TARN_IF("%0", st ".u32 [%1], %2") :: "r"(wanted), to, "r"(w[0]));              \
  if constexpr (bytes == 8)                                                                     \
    asm volatile(TARN_IF("%0", st ".v2.u32 [%1], {%2, %3}")                                     \
                 :: "r"(wanted), to, "r"(w[0]), "r"(w[1]));                                     \
  if constexpr (bytes >= 16)                                                                    \
    asm volatile(TARN_IF("%0", st ".v4.u32 [%1], {%2, %3, %4, %5}")                             \
                 :: "r"(wanted), to, "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]))
// clang-format on

/// Leaves the words `w` alone unless `wanted`. The address is aligned to the size, or to 16 bytes.
template <int bytes, class Address>
void load_if(u32 wanted, u32* w, Address from) {
  if constexpr (is_same<Address, SharedAddress>) {
    TARN_LOAD("ld.shared", "r"(from));
  } else {
    TARN_LOAD("ld.global", "l"(from));
  }
  if constexpr (bytes > 16) load_if<bytes - 16, Address>(wanted, w + 4, from + 16);
}

template <int bytes, class Address>
void store_if(u32 wanted, Address to, const u32* w) {
  if constexpr (is_same<Address, SharedAddress>) {
    TARN_STORE("st.shared", "r"(to));
  } else {
    TARN_STORE("st.global", "l"(to));
  }
  if constexpr (bytes > 16) store_if<bytes - 16, Address>(wanted, to + 16, w + 4);
}

/// For any value whose size is a multiple of four bytes.
template <class T, class Address>
T read_if(bool wanted, Address from, const T& otherwise) {
  auto words = bit_cast<Words<sizeof(T)>>(otherwise);
  load_if<sizeof(T)>(wanted, words.items, from);
  return bit_cast<T>(words);
}

template <class T, class Address>
void write_if(bool wanted, Address to, const T& value) {
  store_if<sizeof(T)>(wanted, to, bit_cast<Words<sizeof(T)>>(value).items);
}

inline void atomic_max_if(u32 wanted, SharedAddress at, u32 value) {
  asm volatile(TARN_IF("%0", "red.shared.max.u32 [%1], %2")::"r"(wanted), "r"(at), "r"(value));
}

inline void atomic_add_if(u32 wanted, SharedAddress at, i32 value) {
  asm volatile(TARN_IF("%0", "red.shared.add.s32 [%1], %2")::"r"(wanted), "r"(at), "r"(value));
}

// ---- Between global and shared memory.

template <int bytes, class To, class From>
void copy_if(bool wanted, To to, From from) {
  Words<bytes> words{};
  load_if<bytes>(wanted, words.items, from);
  store_if<bytes>(wanted, to, words.items);
}

inline void start_fetching_chunk(bool wanted, SharedAddress to, GlobalAddress from) {
#if __CUDA_ARCH__ >= 800
  if (wanted) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));
#else
  copy_if<16>(wanted, to, from);
#endif
}

inline void await_chunks() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;");
#endif
  __syncthreads();
}

/// Hopper's copy engine, which takes any number of chunks from one thread. It counts the bytes that
/// arrive in a barrier at the start of shared memory. Only the first warp opens it and gives it
/// work.
struct CopyEngine {
  static void open() {
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier()));
      publish();
    }
    __syncwarp();
  }

  static void start_fetching(SharedAddress to, GlobalAddress from, u32 bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier()), "r"(bytes));
    asm volatile(
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(to), "l"(from), "r"(bytes), "r"(barrier()));
  }

  static void await_fetches() {
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier()));
    for (u32 done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(barrier()));
    }
  }

  /// Lets the engine see what this thread has written to shared memory.
  static void publish() { asm volatile("fence.proxy.async.shared::cta;"); }

  static void start_flushing(GlobalAddress to, SharedAddress from, u32 bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 :
                 : "l"(to), "r"(from), "r"(bytes));
  }

  /// Shared memory must outlive the copies that read it.
  static void await_flushes() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
  }

 private:
  static SharedAddress barrier() { return in_shared(0); }
};
