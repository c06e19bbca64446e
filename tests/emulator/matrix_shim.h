// kernels/matrix_instructions.cuh, with the layouts of the PTX manual and of AMD's CDNA manual.
#include <array>

#define TEXT_OF(name) #name
#define TEXT(name) TEXT_OF(name)
namespace shim {
static const char* const number = TEXT(NUMBER);  // the kernel's own macros for these names come later
static const bool is_whole = !strcmp(number, "INT8");
static const int width = !strcmp(number, "TF32") ? 4 : strstr(number, "16") ? 2 : 1;

static float decode(unsigned bits) {
  if (is_whole) return (signed char)bits;
  if (!strcmp(number, "FP16")) return __builtin_bit_cast(_Float16, (unsigned short)bits);
  if (width == 2) return __builtin_bit_cast(float, bits << 16);
  const int exponent = bits >> 3 & 15, bias = LANES == 64 ? 8 : 7;  // an MI300's, or everybody else's
  return ldexpf((bits & 7) + 8 * !!exponent, std::max(exponent, 1) - bias - 3) * (bits & 128 ? -1 : 1);
}

// Of the numbers in two words.
static double dot(unsigned a, unsigned b) {
  static float table[1 << 16];
  if (width == 4) return (double)__builtin_bit_cast(float, a & ~0x1FFFu) * __builtin_bit_cast(float, b & ~0x1FFFu);
  const unsigned mask = (1 << 8 * width) - 1;
  if (!table[1])
    for (unsigned bits = 0; bits <= mask; bits++) table[bits] = decode(bits);
  double total = 0;
  for (int shift = 0; shift < 32; shift += 8 * width) total += (double)table[a >> shift & mask] * table[b >> shift & mask];
  return total;
}

// `a(word)` and `b(word)` give the eight words of a row and of a column.
template <class A, class B> void add_dot(unsigned& sum, A a, B b) {
  double total = 0;
  for (int word = 0; word < 8; word++) total += dot(a(word), b(word));
  sum = is_whole ? sum + (int)total : __builtin_bit_cast(unsigned, (float)(__builtin_bit_cast(float, sum) + total));
}
}  // namespace shim

static unsigned shared_address(const unsigned* pointer) { return 4 * (pointer - dynamic_shared() + 4); }
static void show_shared_to_wgmma() {}
static void begin_wgmmas() {}
static void end_wgmmas() {}
static void wait_for_sums(unsigned*) {}
static void make_unknown(unsigned long long&) {}

static void wgmma(unsigned* sums, const unsigned* a, unsigned long long b, unsigned adds) {
  if (b >> 62 != 1) abort();  // only the 128-byte swizzle
  auto row_of = [](unsigned long long descriptor, unsigned row) {
    const unsigned start = 16 * (descriptor & 0x3FFF) + row / 8 * 16 * (descriptor >> 32 & 0x3FFF) + row % 8 * 128;
    return [=](int word) { return (dynamic_shared() - 4)[((start + 4 * word) ^ (start >> 7 & 7) << 4) / 4]; };
  };
  const auto* lanes = of_all_lanes(std::array<unsigned, 4>{a[0], a[1], a[2], a[3]});
  const unsigned group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int i = 0; i < 128; i++)
    shim::add_dot(
        sums[i] *= !!adds, [=](int word) { return lanes[4 * group + word % 4][i / 2 % 2 + word / 4 * 2]; },
        row_of(b, i / 4 * 8 + column + i % 2));
}

static void mma(unsigned* sums, const unsigned* a, const unsigned* b) {
  const auto* lanes = of_all_lanes(std::array<unsigned, 6>{a[0], a[1], a[2], a[3], b[0], b[1]});
  const unsigned group = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; i++)
    shim::add_dot(
        sums[i], [=](int word) { return lanes[4 * group + word % 4][i / 2 + word / 4 * 2]; },
        [=](int word) { return lanes[4 * (column + i % 2) + word % 4][4 + word / 4]; });
}

static void mfma(unsigned* sums, unsigned long long a, unsigned long long b) {
  const auto* lanes = of_all_lanes(std::array<unsigned long long, 2>{a, b});
  const unsigned lane = threadIdx.x % 64;
  auto of = [=](int operand, unsigned row) {
    return [=](int word) { return (unsigned)(lanes[row + word / 2 * 16][operand] >> word % 2 * 32); };
  };
  for (int i = 0; i < 4; i++) shim::add_dot(sums[i], of(0, lane / 16 * 4 + i), of(1, lane % 16));
}
