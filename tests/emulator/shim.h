// Just enough CUDA to run kernels on the CPU. Blocks run one after another. A block's threads are fibers, which
// switch at barriers and shuffles; where the first thread meets none, the rest are plain calls.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include <setjmp.h>
#include <ucontext.h>

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
static uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {
constexpr size_t STACK_BYTES = 64 << 10;
struct Fiber { jmp_buf place; char* stack; bool done; };
struct Barrier { unsigned waiting, generation; };
static jmp_buf scheduler;
static Fiber fibers[1024];
static Barrier block_barrier, warp_barriers[1024];
static uint64_t exchanged[1024];
static std::function<void()> body;
static bool met_barrier;

// swapcontext makes a system call, so it only starts a fiber; the fiber is then kept for every later block.
static void yield() {
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void wait(Barrier& barrier, unsigned members) {
  met_barrier = true;
  const unsigned generation = barrier.generation;
  if (++barrier.waiting == members) barrier = {0, generation + 1};
  while (barrier.generation == generation) yield();
}

static void resume(unsigned thread) {
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[thread];
  if (fiber.stack) _longjmp(fiber.place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack = new char[STACK_BYTES], 0, STACK_BYTES};
  makecontext(&context, [] { for (;;) body(), fibers[threadIdx.x].done = true, yield(); }, 0);
  setcontext(&context);
}

static void start(unsigned thread) {
  fibers[thread].done = false;
  resume(thread);
}

static void run_block() {
  met_barrier = false;
  start(0);
  for (unsigned thread = 1; thread < blockDim.x; thread++) {
    if (met_barrier) start(thread);
    else threadIdx = {thread, 0, 0}, body();
  }
  for (bool busy = met_barrier; busy;) {
    busy = false;
    for (unsigned thread = 0; thread < blockDim.x; thread++)
      if (!fibers[thread].done) busy = true, resume(thread);
  }
}

template <class... A, size_t... I> void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<A*>(arguments[I])...);
}

// Returns the size of each parameter through `sizes`, or runs the grid.
template <class... A> void launch(void (*kernel)(A...), const unsigned* shape, void** arguments, size_t* sizes) {
  if (sizes) return (void)((*sizes++ = sizeof(A)), ...);
  gridDim = {shape[0], shape[1], 1}, blockDim = {shape[2], 1, 1};
  body = [=] { call(kernel, arguments, std::index_sequence_for<A...>{}); };
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
}
}  // namespace shim

static void __syncthreads() { shim::wait(shim::block_barrier, blockDim.x); }

template <class T> T __shfl_down(T value, int distance) {
  shim::Barrier& warp = shim::warp_barriers[threadIdx.x / LANES];
  memcpy(&shim::exchanged[threadIdx.x], &value, sizeof value);
  shim::wait(warp, LANES);
  if (threadIdx.x % LANES + distance < LANES) memcpy(&value, &shim::exchanged[threadIdx.x + distance], sizeof value);
  shim::wait(warp, LANES);
  return value;
}

template <class T, class U> T atomicAdd(T* address, U value) { return std::exchange(*address, *address + value); }
template <class T> T atomicMax(T* address, T value) { return std::exchange(*address, std::max(*address, value)); }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (__uint128_t)a * b >> 64; }
static int __ffsll(long long value) { return __builtin_ffsll(value); }
static long long clock64() { return std::chrono::steady_clock::now().time_since_epoch().count(); }  // 1 GHz

template <class T> T atomicOr(T* address, T value) { return std::exchange(*address, *address | value); }
static int __popc(unsigned value) { return __builtin_popcount(value); }
static void __threadfence_block() {}
static void __threadfence() {}
static void __threadfence_system() {}
#define __noinline__
#define __builtin_fmaf16(a, b, c) (_Float16)((double)(a) * (double)(b) + (double)(c))
#define __builtin_amdgcn_rcpf(x) (1 / (x))
#define __builtin_amdgcn_rsqf(x) (1 / sqrtf(x))
#define __builtin_amdgcn_logf log2f
#define __builtin_amdgcn_exp2f exp2f
#define __builtin_amdgcn_sinf sinf
#define __builtin_amdgcn_cosf cosf

// kernels/hardware.cuh. The SMs' numbers have gaps, as a real GPU's may. With EMULATOR_SMS, only so many get blocks.
static unsigned own_place() {
  const char* sms = getenv("EMULATOR_SMS");
  return 4 * (2 * (sms ? blockIdx.x % atoi(sms) : blockIdx.x) + 1) + threadIdx.x / LANES % 4;
}
// A tick for each barrier that the block has passed, so that all SMs are equally fast.
static unsigned long long wall_ticks() { return shim::block_barrier.generation; }
static unsigned load_from_l2(const unsigned* address) { return *address; }
template <class T> void hide_from_compiler(T&) {}
static unsigned* dynamic_shared() {
  alignas(1024) static unsigned words[(64 << 10) / 4 + 4];
  return words + 4;  // not aligned as wgmma needs it
}

// Every lane's value.
template <class T> const T* of_all_lanes(T value) {
  static T values[2][1024];
  static unsigned turns[1024];
  T* own = values[turns[threadIdx.x]++ % 2];
  own[threadIdx.x] = value;
  shim::wait(shim::warp_barriers[threadIdx.x / LANES], LANES);
  return own + threadIdx.x / LANES * LANES;
}
static unsigned shuffle(unsigned value, unsigned lane) { return of_all_lanes(value)[lane]; }

#ifdef NUMBER
#include "matrix_shim.h"
#endif
