#pragma once

// The instructions that move data, with stand-ins for older GPUs.

#include "array.cuh"

extern __shared__ __align__(128) u8 shared_memory[];

inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// ---- Between memory and registers.
// Written as `if`, a condition becomes a branch for each cell. That keeps loads from overlapping,
// and the compiler busy for twice as long.

/// Registers for so many bytes. Fewer than four sit in the low end of one.
template <int bytes>
using Words = Array<u32, (bytes + 3) / 4>;

// Assembly must be one literal, so macros spell it out for each kind of memory.
#define TARN_IF(wanted, instruction) \
  "{ .reg .pred p; setp.ne.u32 p, " wanted ", 0; @p " instruction "; }"

#define TARN_LOAD(ld, from)                                                           \
  if constexpr (bytes == 1)                                                           \
    asm volatile(TARN_IF("%2", ld ".u8 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted));  \
  if constexpr (bytes == 2)                                                           \
    asm volatile(TARN_IF("%2", ld ".u16 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted)); \
  if constexpr (bytes == 4)                                                           \
    asm volatile(TARN_IF("%2", ld ".u32 %0, [%1]") : "+r"(w[0]) : from, "r"(wanted)); \
  if constexpr (bytes == 8)                                                           \
    asm volatile(TARN_IF("%3", ld ".v2.u32 {%0, %1}, [%2]")                           \
                 : "+r"(w[0]), "+r"(w[1])                                             \
                 : from, "r"(wanted));                                                \
  if constexpr (bytes >= 16)                                                          \
  asm volatile(TARN_IF("%5", ld ".v4.u32 {%0, %1, %2, %3}, [%4]")                     \
               : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3])                       \
               : from, "r"(wanted))

#define TARN_STORE(st, to)                                                                     \
  if constexpr (bytes == 1)                                                                    \
    asm volatile(TARN_IF("%0", st ".u8 [%1], %2")::"r"(wanted), to, "r"(w[0]));                \
  if constexpr (bytes == 2)                                                                    \
    asm volatile(TARN_IF("%0", st ".u16 [%1], %2")::"r"(wanted), to, "r"(w[0]));               \
  if constexpr (bytes == 4)                                                                    \
    asm volatile(TARN_IF("%0", st ".u32 [%1], %2")::"r"(wanted), to, "r"(w[0]));               \
  if constexpr (bytes == 8)                                                                    \
    asm volatile(TARN_IF("%0", st ".v2.u32 [%1], {%2, %3}")::"r"(wanted), to, "r"(w[0]),       \
                 "r"(w[1]));                                                                   \
  if constexpr (bytes >= 16)                                                                   \
  asm volatile(TARN_IF("%0", st ".v4.u32 [%1], {%2, %3, %4, %5}")::"r"(wanted), to, "r"(w[0]), \
               "r"(w[1]), "r"(w[2]), "r"(w[3]))

/// Leaves the words `w` alone unless `wanted`. The address is aligned to the size, or to 16 bytes.
template <bool shared, int bytes>
void load_if(u32 wanted, u32* w, const void* from) {
  if constexpr (shared) {
    TARN_LOAD("ld.shared", "r"(shared_address(from)));
  } else {
    TARN_LOAD("ld.global", "l"(from));
  }
  if constexpr (bytes > 16)
    load_if<shared, bytes - 16>(wanted, w + 4, static_cast<const u8*>(from) + 16);
}

template <bool shared, int bytes>
void store_if(u32 wanted, void* to, const u32* w) {
  if constexpr (shared) {
    TARN_STORE("st.shared", "r"(shared_address(to)));
  } else {
    TARN_STORE("st.global", "l"(to));
  }
  if constexpr (bytes > 16) store_if<shared, bytes - 16>(wanted, static_cast<u8*>(to) + 16, w + 4);
}

// ---- Copies between global and shared memory, of aligned multiples of 16 bytes.

inline void copy_chunk(u8* to, const u8* from) {
  *reinterpret_cast<Vector<u32, 4>*>(to) = *reinterpret_cast<const Vector<u32, 4>*>(from);
}

inline void start_fetching_chunk(u8* shared, const u8* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
#else
  copy_chunk(shared, global);
#endif
}

inline void await_chunks() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

/// Hopper's copy engine, which takes a whole run from one thread. It counts the bytes that arrive
/// in a barrier at the start of shared memory. Only the first warp opens it and gives it work.
struct CopyEngine {
  static void open() {
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier()) : "memory");
      publish();
    }
    __syncwarp();
  }

  static void start_fetching(u8* shared, const u8* global, u32 bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(barrier()), "r"(bytes) : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(shared)),
        "l"(global), "r"(bytes), "r"(barrier())
        : "memory");
  }

  static void await_fetches() {
    __syncthreads();
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier()) : "memory");
    }
    for (u32 done = 0; done == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(barrier())
          : "memory");
    }
  }

  /// Lets the engine see what this thread has written to shared memory.
  static void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  static void start_flushing(u8* global, const u8* shared, u32 bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
                 "r"(shared_address(shared)), "r"(bytes)
                 : "memory");
  }

  /// Shared memory must outlive the copies that read it.
  static void await_flushes() {
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
  }

 private:
  static u32 barrier() { return shared_address(shared_memory); }
};
