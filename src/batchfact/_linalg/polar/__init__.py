"""Polar decomposition."""
