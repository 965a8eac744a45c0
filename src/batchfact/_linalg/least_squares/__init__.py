"""Least squares and the pseudoinverse."""
