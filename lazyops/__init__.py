"""Lazy Array API arrays."""
