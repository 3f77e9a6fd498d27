"""Operators: arrays of which any region can be computed on demand, a file for each kind."""
