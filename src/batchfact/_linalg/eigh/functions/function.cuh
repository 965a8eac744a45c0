// A named function of the eigenvalues, in double. `_torch/autograd/divided.py` has it for torch.
#pragma once

#include "_device/scalar.cuh"

struct Function {
  enum { kPower, kLog, kExp };

  int64 kind;
  double p;  // of a power
  int64 takes_negative, takes_zero;

  // A traced program takes torch's power, which has these cases. pow rounds them otherwise.
  DEVICE double power(double x) const {
    if (p == 0.5) return sqrt(x);
    if (p == -0.5) return rsqrt(x);
    if (p == 1 || p == 2 || p == 3) return p == 1 ? x : p == 2 ? x * x : x * x * x;
    if (p == -1 || p == -2) return 1 / (p == -1 ? x : x * x);
    return pow(x, p);
  }

  DEVICE double operator()(double x) const {
    return kind == kPower ? power(x) : kind == kLog ? log(x) : exp(x);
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
