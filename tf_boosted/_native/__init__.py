"""Typed wrappers of the op library."""
