"""The public functions: argument checks, promotion, and compositions of primitives."""

from .._options import options
from .cholesky import cho_factor, cho_solve, cholesky, solve_triangular
from .explain import explain
from .functions import funmh, inverse_root
from .gaussian import gaussian_logpdf
from .least_squares import lstsq, pinv, qr
from .placement import make_mesh, shard
from .spectra import eigh, eigvalsh, polar, svd, svdvals
from .systems import det, inv, lu_factor, lu_solve, slogdet, solve

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "explain",
    "funmh",
    "gaussian_logpdf",
    "inv",
    "inverse_root",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "make_mesh",
    "options",
    "pinv",
    "polar",
    "qr",
    "shard",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]
