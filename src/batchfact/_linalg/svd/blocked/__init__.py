"""Larger matrices, by products and the kernels of QR and eigh."""
