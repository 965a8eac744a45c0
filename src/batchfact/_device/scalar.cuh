// Arithmetic on one number, for float and double alike. Division and square root are built from
// the hardware's estimates: the IEEE versions carry a slow path that no kernel here needs.
#pragma once

#include "_device/intrinsics.cuh"

using int64 = long long;

__host__ __device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }
__host__ __device__ constexpr int larger(int a, int b) { return a > b ? a : b; }
__host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// What kernels ask of a scalar type. Its size would not tell: a complex float has a double's.
template <typename T>
struct Traits;

template <>
struct Traits<float> {
  using Real = float;
  static constexpr bool kIsComplex = false;
  static constexpr bool kIsSingle = true;  // in precision
  static constexpr int kRegisters = 1;     // that a number takes, and banks of shared memory
  static constexpr float kEpsilon = 0x1p-23f;
  static constexpr float kSmallest = 0x1p-126f;  // the smallest normal number
  static constexpr float kLargest = 0x1.fffffep127f;
};

template <>
struct Traits<double> {
  using Real = double;
  static constexpr bool kIsComplex = false;
  static constexpr bool kIsSingle = false;
  static constexpr int kRegisters = 2;
  static constexpr double kEpsilon = 0x1p-52;
  static constexpr double kSmallest = 0x1p-1022;
  static constexpr double kLargest = 0x1.fffffffffffffp1023;
};

template <typename T>
DEVICE T infinity() {
  return T(__int_as_float(0x7f800000));
}

template <typename T>
DEVICE T not_a_number() {
  return T(__int_as_float(0x7fc00000));
}

// |x|, with NaN turned into infinity so that fmax does not lose it.
template <typename T>
DEVICE T magnitude(T x) {
  return fmin(fabs(x), infinity<T>());
}

// The largest power of two not above x >= 0, held to where it and its inverse are normal.
DEVICE float binade(float x) {
  return __int_as_float(__float_as_int(fmin(fmax(x, 0x1p-126f), 0x1p126f)) & 0x7f800000);
}

DEVICE double binade(double x) {
  return __hiloint2double(__double2hiint(fmin(fmax(x, 0x1p-1022), 0x1p1022)) & 0x7ff00000, 0);
}

// The exact inverse of a result of binade.
DEVICE float inverse_binade(float power) {
  return __int_as_float(0x7f000000 - __float_as_int(power));
}

DEVICE double inverse_binade(double power) {
  return __hiloint2double(0x7fe00000 - __double2hiint(power), 0);
}

// 1 / x within one unit in the last place.
DEVICE float quick_reciprocal(float x) { return approximate_reciprocal(x); }

DEVICE double quick_reciprocal(double x) {
  const double y = approximate_reciprocal(x);
  const double error = fma(-x, y, 1.0);
  return fma(y, fma(error, error, error), y);
}

// 1 / x, almost always correctly rounded.
template <typename T>
DEVICE T reciprocal(T x) {
  const T y = quick_reciprocal(x);
  return Traits<T>::kIsSingle ? fma(y, fma(-x, y, T(1)), y) : y;
}

// 1 / sqrt(x) within one unit in the last place, from the hardware's estimate y.
template <typename T>
DEVICE T refined_inverse_root(T x, T y) {
  const T error = fma(-x * y, y, T(1));
  const T series = Traits<T>::kIsSingle ? T(0.5) : fma(error, T(0.375), T(0.5));
  return fma(y * series, error, y);
}

// NaN unless x is normal and positive.
template <typename T>
DEVICE T inverse_root(T x) {
  return refined_inverse_root(x, approximate_inverse_root(x));
}

// The same within two units. In float, zero and infinity give each other.
DEVICE float quick_inverse_root(float x) { return approximate_inverse_root(x); }
DEVICE double quick_inverse_root(double x) { return inverse_root(x); }

// sqrt(x), almost always correctly rounded, given inverse = inverse_root(x).
template <typename T>
DEVICE T root(T x, T inverse) {
  const T estimate = x * inverse;
  return fma(fma(-estimate, estimate, x), T(0.5) * inverse, estimate);
}

template <typename T>
DEVICE T root(T x) {
  return root(x, inverse_root(x));
}
