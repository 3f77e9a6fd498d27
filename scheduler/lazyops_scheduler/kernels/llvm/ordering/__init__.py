"""Compiled sorting, selecting, searching and counting."""
