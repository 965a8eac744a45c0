// The twins of the tensor cores, which round as the hardware does. They are compiled once.
#include "cuda.h"

namespace emulator {

unsigned to_half(float x) {
  const unsigned bits = __float_as_int(fabs(x)), sign = std::signbit(x) << 15;
  if (x != x) return 0x7fff;
  if (fabs(x) >= 65520) return sign | 0x7c00;
  if (fabs(x) < 0x1p-14f) return sign | unsigned(std::nearbyint(fabs(x) * 0x1p24f));
  return sign | ((bits + 0xfff + (bits >> 13) % 2 >> 13) - (112 << 10));
}

float from_half(unsigned half) {
  const int rest = half & 0x7fff;
  const float size = rest < 0x400
                         ? rest * 0x1p-24f
                         : __int_as_float((rest << 13) + ((rest < 0x7c00 ? 112 : 224) << 23));
  return half & 0x8000 ? -size : size;
}

double tf32(float x) { return __int_as_float(__float_as_int(x) & ~0x1fff); }

// The tensor cores cut every term to 25 bits under the largest one, and the sum toward zero.
template <int K>
float dot_and_add(const float (&a)[K], const float (&b)[K], float addend) {
  double terms[K + 1] = {addend}, largest = fabs(addend), sum = 0;
  for (int k = 0; k < K; ++k) {
    terms[k + 1] = tf32(a[k]) * tf32(b[k]);
    if (fabs(terms[k + 1]) > largest) largest = fabs(terms[k + 1]);
  }
  const double quantum = __hiloint2double(__double2hiint(largest) & 0x7ff00000, 0) * 0x1p-25;
  const bool cuts = quantum > 0 && std::isfinite(quantum);
  for (double term : terms) sum += cuts ? __builtin_trunc(term * (1 / quantum)) * quantum : term;
  return sum != sum ? __int_as_float(0x7fffffff)
                    : same_bits<double>(same_bits<uint64_t>(sum) >> 29 << 29);
}

double dot_and_add(const double (&a)[8], const double (&b)[8], double sum) {
  for (int k = 0; k < 8; ++k) sum = fma(a[k], b[k], sum);
  return sum;
}

}  // namespace emulator

template <typename T>
static void whole_mma(T (&d)[4], const T (&a)[4], const T (&b)[2]) {
  struct Operands {
    T a[4], b[2];
  };
  const int g = threadIdx.x % emulator::kLanes / 4, t = threadIdx.x % 4;
  const auto of_lane = emulator::offer(Operands{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  for (int i = 0; i < 4; ++i) {
    T row[8], column[8];
    for (int k = 0; k < 8; ++k) {
      row[k] = of_lane(4 * g + k % 4).a[k / 4 * 2 + i / 2];
      column[k] = of_lane(4 * (2 * t + i % 2) + k % 4).b[k / 4];
    }
    d[i] = emulator::dot_and_add(row, column, d[i]);
  }
}

void mma(float (&d)[4], const float (&a)[4], const float (&b)[2]) { whole_mma(d, a, b); }
void mma(double (&d)[4], const double (&a)[4], const double (&b)[2]) { whole_mma(d, a, b); }

void load_matrices(unsigned (&pairs)[4], const unsigned* row) {
  if (uintptr_t(row) % 16) __builtin_trap();
  const auto of_lane = emulator::offer(std::array{row[0], row[1], row[2], row[3]});
  const int lane = threadIdx.x % emulator::kLanes;
  for (int m = 0; m < 4; ++m) pairs[m] = of_lane(8 * m + lane / 4)[lane % 4];
}

void load_transposed_matrices(unsigned (&pairs)[4], const unsigned* row) {
  if (uintptr_t(row) % 16) __builtin_trap();
  const auto of_lane = emulator::offer(std::array{row[0], row[1], row[2], row[3]});
  const int g = threadIdx.x % emulator::kLanes / 4, t = threadIdx.x % 4;
  const auto entry = [&](int row) { return of_lane(row)[g / 2] >> g % 2 * 16 & 0xffff; };
  for (int m = 0; m < 4; ++m) pairs[m] = entry(8 * m + 2 * t) | entry(8 * m + 2 * t + 1) << 16;
}

unsigned pack_halves(const float (&pair)[2]) {
  return emulator::to_half(pair[0]) | emulator::to_half(pair[1]) << 16;
}

void unpack_halves(unsigned packed, float (&pair)[2]) {
  pair[0] = emulator::from_half(packed & 0xffff);
  pair[1] = emulator::from_half(packed >> 16);
}

void mma(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  struct Operands {
    float a[4][2], b[2][2];
  } own;
  for (int i = 0; i < 4; ++i) unpack_halves(a[i], own.a[i]);
  for (int i = 0; i < 2; ++i) unpack_halves(b[i], own.b[i]);
  const int g = threadIdx.x % emulator::kLanes / 4, t = threadIdx.x % 4;
  const auto of_lane = emulator::offer(own);
  float rows[2][16], columns[2][16];
  for (int i = 0; i < 2; ++i) {
    for (int k = 0; k < 16; ++k) {
      rows[i][k] = of_lane(4 * g + k / 2 % 4).a[k / 8 * 2 + i][k % 2];
      columns[i][k] = of_lane(4 * (2 * t + i) + k / 2 % 4).b[k / 8][k % 2];
    }
  }
  for (int i = 0; i < 4; ++i) d[i] = emulator::dot_and_add(rows[i / 2], columns[i % 2], d[i]);
}
