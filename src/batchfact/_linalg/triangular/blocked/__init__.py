"""Triangles that no one block can hold."""
