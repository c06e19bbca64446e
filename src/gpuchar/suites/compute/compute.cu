// The compute suite: chains of multiply-adds, and the set-up and check of matrix products.
#include "common.cuh"

struct Half2 { u32 bits; };
#ifndef __CUDA_ARCH__
// AMD's Instinct GPUs reach their fp32 peak only on pairs, which the compiler does not form by itself.
typedef float Float2 __attribute__((vector_size(8)));
#endif

template <class T> INLINE T multiply_add(T x, T a, T b) { return x * a + b; }

INLINE Half2 multiply_add(Half2 x, Half2 a, Half2 b) {
#ifdef __CUDA_ARCH__
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x.bits) : "r"(a.bits), "r"(b.bits));
  return x;
#else
  typedef _Float16 Pair __attribute__((vector_size(4)));
  return {__builtin_bit_cast(u32, __builtin_bit_cast(Pair, x) * __builtin_bit_cast(Pair, a) + __builtin_bit_cast(Pair, b))};
#endif
}

// Each thread runs CHAINS independent chains of 2 × pairs + 1 multiply-adds. With a = -1 a pair adds second - first,
// and every value stays a whole number.
constexpr int CHAINS = 8;
template <class T>
__global__ void __launch_bounds__(1024, 1) fma_chains(T* out, const T* in, T a, T first, T second, u32 pairs, long long* cycles) {
  T x[CHAINS];
  UNROLLED for (int k = 0; k < CHAINS; k++) x[k] = in[global_thread() + k * global_threads()];
  count_cycles(cycles, [&] {
#pragma unroll 32
    for (u32 pair = 0; pair < pairs; pair++) {
      UNROLLED for (int k = 0; k < CHAINS; k++) x[k] = multiply_add(x[k], a, first);
      UNROLLED for (int k = 0; k < CHAINS; k++) x[k] = multiply_add(x[k], a, second);
    }
  });
  UNROLLED for (int k = 0; k < CHAINS; k++) out[global_thread() + k * global_threads()] = multiply_add(x[k], a, first);
}

// A matrix holds VALUES different numbers at random, whose bits are in `encodings`. For the exact check they are the whole
// numbers from -VALUES / 2 up.
INLINE u32 entry_code(u64 index, u32 key) { return random_word(index, key) % VALUES; }

template <class Bits> __global__ void fill_matrix(Bits* matrix, u64 count, u32 key, const Bits* encodings) {
  for (u64 i = global_thread(); i < count; i += global_threads()) matrix[i] = encodings[entry_code(i, key)];
}

// y += M x modulo 2^64, where M(row, column) is given by `entry`. The grid's rows share the columns out.
template <class Entry> INLINE void add_product(u64* y, const u64* x, u32 n, Entry entry) {
  const u64 row = global_thread();
  u64 total = 0;
#pragma unroll 4
  for (u64 column = blockIdx.y; column < n; column += gridDim.y) total += (u64)entry(row, column) * x[column];
  atomicAdd(&y[row], total);
}

// From the pattern alone, so that a wrong byte in the matrix's memory shows too.
__global__ void pattern_times_vector(u64* y, const u64* x, u32 n, u32 key, u32 transposed) {
  add_product(y, x, n, [=](u64 row, u64 column) {
    return (long long)entry_code(transposed ? row * n + column : column * n + row, key) - VALUES / 2;
  });
}

__global__ void matrix_times_vector(u64* y, const u64* x, u32 n, const float* matrix) {
  add_product(y, x, n, [=](u64 row, u64 column) {
    const float value = matrix[column * n + row];
    const bool is_whole = value > -2e9f && value < 2e9f && (float)(int)value == value;
    return is_whole ? (long long)(int)value : (1ll << 40) + 1;  // which no product can be
  });
}

// Adds a hash of the result's bits to `sum`, and poisons them for the next product.
__global__ void take_result(u64* words, u64 count, u64* sum) {
  u64 total = 0;
  for (u64 i = global_thread(); i < count; i += global_threads()) total += (words[i] ^ words[i] >> 32) * (2 * i + 1), words[i] = ~0ull;
  add_to_sum(sum, total);
}
