// The hierarchy suite. A kernel with LOAD off computes the pattern where it would have loaded it, which gives the
// checksum that the real one must reach.
#include "common.cuh"

constexpr u32 THREADS = 1024;

template <bool LOAD> INLINE u32 sum_of_four(const uint4* quads, u64 i, u32 key) {
  if (!LOAD) return random_word(4 * i, key) + random_word(4 * i + 1, key) + random_word(4 * i + 2, key) + random_word(4 * i + 3, key);
  const uint4 v = quads[i];
  return v.x + v.y + v.z + v.w;
}

// The blocks go round the working set in rows of 16 KiB, each starting where the one before it ends.
template <bool LOAD>
__global__ void __launch_bounds__(THREADS, 1) sweep(const uint4* quads, u32 rows, u32 steps, u32 key, u64* sum) {
  u32 row = (u64)blockIdx.x * steps % rows, total = 0;
#pragma unroll 8
  for (u32 step = 0; step < steps; step++) {
    total += sum_of_four<LOAD>(quads, row * THREADS + threadIdx.x, key);
    row = row + 1 == rows ? 0 : row + 1;
  }
  add_to_sum(sum, total);
}

// Every `stride`-th word, sixteen a thread.
template <bool LOAD> __global__ void strided(const u32* words, u32 stride, u32 key, u64* sum) {
  const u64 first = (u64)blockIdx.x * blockDim.x * 16 + threadIdx.x;
  u32 total = 0;
  UNROLLED for (u32 k = 0; k < 16; k++) {
    const u64 i = (first + k * blockDim.x) * stride;
    total += LOAD ? words[i] : random_word(i, key);
  }
  add_to_sum(sum, total);
}

// Each thread has WORDS words in flight: it waits for them all before it asks for the next.
template <bool LOAD, u32 WORDS>
__global__ void __launch_bounds__(THREADS) in_flight(const u32* words, u32 steps, u32 key, u64* sum) {
  constexpr u32 LOADS = (WORDS + 3) / 4;
  const u32 threads = global_threads();
  u64 i = global_thread() / LANES * LANES * LOADS + threadIdx.x % LANES;
  u32 total = 0;
#pragma unroll 1
  for (u32 step = 0; step < steps; step++, i += LOADS * threads) {
    u32 found[LOADS];
    UNROLLED for (u32 k = 0; k < LOADS; k++)
      found[k] = WORDS > 1 ? sum_of_four<LOAD>((const uint4*)words, i + k * LANES, key) : LOAD ? words[i] : random_word(i, key);
    UNROLLED for (u32 k = 0; k < LOADS; k++) total += found[k];
  }
  add_to_sum(sum, total);
}

// Sixteen bytes a thread and step, without bank conflicts. `advance` is not a constant, so no load can be saved.
template <bool LOAD>
__global__ void __launch_bounds__(THREADS, 1) shared_read(const uint4* quads, u32 advance, u32 steps, u32 key, u64* sum, long long* cycles) {
  __shared__ uint4 tile[THREADS];
  tile[threadIdx.x] = quads[threadIdx.x];
  u32 place = threadIdx.x, total = 0;
  count_cycles(cycles, [&] {
#pragma unroll 8
    for (u32 step = 0; step < steps; step++, place = (place + advance) % THREADS) total += sum_of_four<LOAD>(tile, place, key);
  });
  add_to_sum(sum, total);
}

// One thread. Gives the place that it ended on, and the cycles.
__global__ void shared_chase(u32 advance, u32 steps, u64* result) {
  __shared__ u32 next[THREADS];
  for (u32 i = 0; i < THREADS; i++) next[i] = (i + advance) % THREADS;
  u32 place = 0;
  const long long start = clock64();
#pragma unroll 16
  for (u32 step = 0; step < steps; step++) place = next[place];
  result[0] = place;
  result[1] = clock64() - start;
}

// Threads add 1 to counter (thread & mask), so a mask of 0 makes them all contend. A GPU may then merge a warp's additions.
__global__ void global_atomics(u32* counters, u32 mask, u32 steps) {
#pragma unroll 1
  for (u32 step = 0; step < steps; step++) atomicAdd(&counters[global_thread() & mask], 1u);
}

__global__ void __launch_bounds__(THREADS) shared_atomics(u32* counters, u32 mask, u32 steps) {
  __shared__ u32 own[THREADS];
  own[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 8
  for (u32 step = 0; step < steps; step++) atomicAdd(&own[(threadIdx.x + step) & mask], 1u);
  __syncthreads();
  if (threadIdx.x <= mask) atomicAdd(&counters[threadIdx.x], own[threadIdx.x]);
}
