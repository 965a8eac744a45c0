"""Cholesky factorization."""
