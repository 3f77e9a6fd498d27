"""Regions, grids and C-order positions."""
