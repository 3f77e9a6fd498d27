"""CUDA source generated from programs, and the launches that run it."""
