"""The public functions: argument checks, promotion, and compositions of primitives."""

from .._options import options
from .cholesky import cho_factor, cho_solve, cholesky, solve_triangular
from .explain import explain
from .gaussian import gaussian_logpdf
from .placement import make_mesh, shard
from .systems import inv, slogdet, solve

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "explain",
    "gaussian_logpdf",
    "inv",
    "make_mesh",
    "options",
    "shard",
    "slogdet",
    "solve",
    "solve_triangular",
]
