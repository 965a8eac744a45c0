"""Triangular solves."""
