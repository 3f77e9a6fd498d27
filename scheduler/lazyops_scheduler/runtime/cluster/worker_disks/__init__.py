"""Spill files on a cluster that shares no place: each is part of the result of the task that wrote it.

So Dask makes them again when a worker is lost, moves them when it retires, and tells when they may go. A reader does
not depend on those results, which Dask would fetch whole. It depends on their stage's end, whose `Catalog` says which
key has each file, and asks a worker that holds that key for the ranges that it needs.
"""
