"""Symmetric eigendecomposition."""
