"""The interpreter: a program as NumPy calls over tiles that fit in cache."""
