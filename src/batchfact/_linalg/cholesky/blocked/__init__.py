"""Matrices that no one block can hold, by tiles."""
