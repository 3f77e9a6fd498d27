"""The linear algebra extension of the Array API standard."""

from lazyops.api.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from lazyops.api.linalg.norms import matrix_norm, vector_norm
from lazyops.api.linalg.products import cross, diagonal, matrix_power, outer, trace
from lazyops.api.linalg.solvers import det, inv, matrix_rank, pinv, slogdet, solve
from lazyops.api.linear_algebra import matmul, matrix_transpose, tensordot, vecdot

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
