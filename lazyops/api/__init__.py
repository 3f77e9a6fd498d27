"""The Array class, the standard's functions with one module for each chapter, and the functions beyond it."""
