"""The public functions: argument checks, promotion, and compositions of primitives."""

# ruff: noqa: F401  (the package's __all__ lists them)

from .._options import options
from .cholesky import cho_factor, cho_solve, cholesky, solve_triangular
from .equations import solve_continuous_lyapunov, solve_discrete_lyapunov, solve_sylvester
from .explain import Explanation, explain
from .factorization import Factorization, factorize
from .functions import funmh, inverse_root
from .gaussian import gaussian_logpdf
from .general import eig, eigvals, hessenberg, schur
from .general_functions import expm, logm, sqrtm
from .least_squares import lstsq, pinv, qr
from .placement import make_mesh, shard
from .products import matmul
from .rank import cond, matrix_rank
from .saving import load, save
from .spectra import eigh, eigvalsh, polar, svd, svdvals
from .systems import det, inv, lu_factor, lu_solve, slogdet, solve
