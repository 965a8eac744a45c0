// What to take off a symmetric matrix's diagonal before it is reduced. LAPACK takes nothing.
//
// Rounding errors go with the entries, and those of equal diagonal entries share a sign and add up.
// Taking off their mean leaves the least norm. But a small row must not be swamped, so the shift
// stops short of making any diagonal entry larger in magnitude.
#pragma once

#include "_device/scalar.cuh"

// Of a diagonal whose entries are below 2 in magnitude. Subtracting the result from them is exact.
template <typename T>
DEVICE T shift_of_diagonal(T lowest, T mean, T highest) {
  const T shift = fmin(fmax(mean, fmin(2 * highest, T(0))), fmax(2 * lowest, T(0)));
  return trunc(shift * (1 / Traits<T>::kEpsilon)) * Traits<T>::kEpsilon;
}
