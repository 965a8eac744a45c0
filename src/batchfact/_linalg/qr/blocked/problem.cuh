// What every kernel of blocked QR is given first. `problem.py` packs it.
#pragma once

#include "_device/tile.cuh"

// Reflectors come in panels of this many, each with the T of its form I - V T V'.
constexpr int kPanel = 32;

template <typename T>
struct QrProblem {
  struct Table {
    const T* input;
    T* factors;  // m x n, column-major: R over the reflectors
    T* taus;
    T* triangles;
    T* q;
    T* r;
    double* scratch;
  };

  const Table* table;
  int64 m, n, reflectors;

  DEVICE int panels() const { return ceil_div(reflectors, kPanel); }
  DEVICE int reflectors_in(int panel) const { return smaller(kPanel, reflectors - panel * kPanel); }

  DEVICE T* factors(int64 matrix) const { return address_in(table->factors) + matrix * m * n; }

  DEVICE T* taus(int64 matrix, int panel) const {
    return address_in(table->taus) + matrix * reflectors + panel * kPanel;
  }

  // Each T is column-major, of the order of the widest panel.
  DEVICE int triangle_order() const { return reflectors_in(0); }
  DEVICE T* triangle(int64 matrix, int panel) const {
    const int order = triangle_order();
    return address_in(table->triangles) + (matrix * panels() + panel) * order * order;
  }
};
