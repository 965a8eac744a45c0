"""Householder QR factorization."""
