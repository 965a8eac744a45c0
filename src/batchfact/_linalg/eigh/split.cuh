// Where a tridiagonal matrix splits into unreduced submatrices, each of which is an eigenproblem of
// its own, with its own scale. The test is that of LAPACK's stedc and steqr.
#pragma once

#include "_device/scalar.cuh"

// Rows [begin, end).
struct alignas(8) Rows {
  int begin, end;

  DEVICE int count() const { return end - begin; }
  DEVICE bool has(int row) const { return begin <= row && row < end; }
  DEVICE Rows within(Rows other) const {
    return {larger(begin, other.begin), smaller(end, other.end)};
  }
};

// Of a matrix that was scaled to a norm between 1 and 2^13. In float it is 32 decades down.
template <typename T>
constexpr T kLeastCoupling = Traits<T>::kSmallest * 0x1p18;

// Whether a coupling is below the rounding of the geometric mean of the diagonal entries that it
// joins. They are taken in the coupling's own unit, so that no square underflows.
template <typename T>
DEVICE bool is_negligible(T coupling, T above, T below) {
  constexpr T kTolerance = Traits<T>::kEpsilon / 2;
  const T scale = inverse_binade(binade(fabs(coupling)));
  const T scaled = coupling * scale;
  const T allowed = (fabs(above) * kTolerance * scale) * (fabs(below) * kTolerance * scale);
  return fabs(coupling) < kLeastCoupling<T> || scaled * scaled <= allowed;
}
