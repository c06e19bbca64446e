// Where a warp runs, and other things that CUDA and HIP spell differently. AMD's half is for its Instinct GPUs.
#include "common.cuh"

#if defined(__CUDA_ARCH__)

// The SM's number times four, plus the quarter: a quarter is one scheduler with its own arithmetic units and registers.
INLINE u32 own_place() {
  u32 sm, warp;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  asm volatile("mov.u32 %0, %%warpid;" : "=r"(warp));
  return 4 * sm + warp % 4;
}

// A time that is the same on all SMs, whatever their clocks.
INLINE u64 wall_ticks() {
  u64 ticks;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ticks) :: "memory");
  return ticks;
}

INLINE u32 shuffle(u32 value, u32 lane) { return __shfl_sync(~0u, value, lane); }
INLINE u32 load_from_l2(const u32* address) { return __ldcg(address); }

#elif defined(__HIP_DEVICE_COMPILE__)

INLINE u32 own_place() {
  constexpr u32 ID_REGISTER = 4, SIMD_BIT = 4, SIMD_BITS = 2;
  return 4 * __smid() + __builtin_amdgcn_s_getreg((SIMD_BITS - 1) << 11 | SIMD_BIT << 6 | ID_REGISTER);
}

INLINE u64 wall_ticks() { return wall_clock64(); }
INLINE u32 shuffle(u32 value, u32 lane) { return __shfl(value, lane); }
INLINE u32 load_from_l2(const u32* address) { return __hip_atomic_load(address, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); }
template <class T> INLINE void hide_from_compiler(T& value) { asm volatile("" : "+v"(value)); }

#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
INLINE u32* dynamic_shared() {
  extern __shared__ u32 shared_words[];
  return shared_words;
}
#endif
