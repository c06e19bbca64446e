// A copy by the SMs, to or from memory at the other end of a link.
//
// More loads in flight do not help: on one H100, twelve, as nvbandwidth has, differed by less than the noise.
#include "common.cuh"

template <class T> __global__ void copy_over_link(T* target, const T* source, u64 count) {
  constexpr int IN_FLIGHT = 4;
  const u64 stride = global_threads();
  u64 i = global_thread();
  for (; i + (IN_FLIGHT - 1) * stride < count; i += IN_FLIGHT * stride) {
    T values[IN_FLIGHT];
    UNROLLED for (int k = 0; k < IN_FLIGHT; k++) values[k] = source[i + k * stride];
    UNROLLED for (int k = 0; k < IN_FLIGHT; k++) target[i + k * stride] = values[k];
  }
  for (; i < count; i += stride) target[i] = source[i];
}
