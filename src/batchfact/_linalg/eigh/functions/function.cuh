// A named function of the eigenvalues, in double. `_torch/autograd/divided.py` has it for torch.
#pragma once

#include "_device/scalar.cuh"

struct Function {
  enum { kPower, kLog, kExp };

  int64 kind;
  double p;  // of a power
  int64 takes_negative, takes_zero;

  DEVICE double operator()(double x) const {
    if (kind == kPower && p == 0.5) return sqrt(x);  // as torch does; pow may differ by a unit
    return kind == kPower ? pow(x, p) : kind == kLog ? log(x) : exp(x);
  }

  // Of a step from x over which the function is nearly straight.
  DEVICE double length(double x) const { return kind == kExp ? 1 : fabs(x) / fmax(1.0, fabs(p)); }

  // f(x + step) - f(x) for a short step, with no cancellation, given value = f(x).
  DEVICE double rise(double x, double value, double step) const {
    if (kind == kPower && p == 1) return step;
    const double in_logs = kind == kExp ? step : log1p(step / x);
    return kind == kLog ? in_logs : value * expm1(kind == kPower ? p * in_logs : in_logs);
  }
};
