// What both on-chip kernels are given. A result whose address is null is not wanted, and solutions
// with no sides are inverses. The matrices and the sides may be marked as conjugated.
#pragma once

#include "_device/tile.cuh"
#include "_linalg/lu/determinant.cuh"
#include "_linalg/lu/divisor.cuh"
#include "_runtime/alarm.cuh"

// Of a power of two that `row_scale` gave.
template <typename T>
DEVICE int exponent_of_scale(T scale) {
  if constexpr (Traits<T>::kIsSingle) {
    return (__float_as_int(scale) - __float_as_int(1)) >> 23;
  } else {
    return (__double2hiint(scale) - __double2hiint(1)) >> 20;
  }
}

// How a team's shared memory and a matrix's sides are divided.
struct Shares {
  int64 entries;        // that a team has
  int64 teams;          // that work on each matrix, with sides of their own
  int64 chunks, width;  // of a team's sides; no chunks means one side at a time, in registers
};

template <typename T>
struct LuProblem {
  const T *matrices, *sides;
  T *solutions, *factors;
  int *pivots, *info;
  T *det, *sign;
  RealOf<T>* logabsdet;
  Layout of_matrices, of_sides, of_pivots;
  int64 factored;  // the matrices are factors already, and the pivots are given
  int64 adjoint;   // and their layout is that of the conjugate transpose
  Shares shares;

  DEVICE const int* pivots_of(int64 matrix) const { return pivots + of_pivots.offset(matrix); }

  // Counted from 0. One that lies outside the matrix is moved to its edge.
  DEVICE int given_pivot(const int* given, int k) const {
    const int pivot = __ldg(given + k * of_pivots.row_stride);
    return smaller(larger(pivot, 1), of_matrices.rows) - 1;
  }

  DEVICE void store(int64 matrix, const Determinant<T>& determinant) const {
    det[matrix] = determinant.value();
    sign[matrix] = determinant.sign();
    logabsdet[matrix] = determinant.log_magnitude();
  }
};
