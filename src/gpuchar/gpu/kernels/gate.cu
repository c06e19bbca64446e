#ifdef __GFX11__
// RDNA 3's cycle counter has 20 bits. Its wall clock ticks at 100 MHz, which is near enough to every 25th cycle.
#define clock64() (25 * wall_clock64())
#endif

// Holds a stream until the host has queued the work behind it. `flags` is pinned host memory: the host raises
// flags[0] to the ticket, and the gate sets flags[1] if it gave up waiting.
__global__ void gate(volatile unsigned* flags, unsigned ticket, long long patience_cycles) {
  const long long start = clock64();
  while (flags[0] < ticket && !flags[1]) {
    // Read the flag again: the time may have passed while another process had the GPU.
    if (clock64() - start > patience_cycles && flags[0] < ticket) flags[1] = 1;
  }
}

__global__ void nothing() {}
