"""Rank and condition."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._kernels.scaling import all_finite, power_of_two
from .._routines.system import GeneralSystem
from .arguments import compiled, promote, require_choice, require_matrix, require_square
from .spectra import svd

_NORMS = None, 2, -2, 1, -1, math.inf, -math.inf, "fro", "f", "nuc"


def _unit(x: jax.Array) -> jax.Array:
    return power_of_two(abs(jax.lax.stop_gradient(x)).max((-2, -1), keepdims=True))


def _norm(x: jax.Array, p: float | str) -> jax.Array:
    if p == "nuc":
        return svd(x, compute_uv=False).sum(-1)
    unit = _unit(x)  # in which no sum overflows
    return unit[..., 0, 0] * jnp.linalg.norm(x / unit, p, (-2, -1))


@compiled("x")
def cond(x: ArrayLike, p: float | str | None = None) -> jax.Array:
    """The condition number, as `jnp.linalg.cond`. `factorize` has a far cheaper estimate.

    Args:
      x: shape (..., m, n). It must be square unless `p` is None, 2 or -2.
      p: the norm: None or 2, -2, 1, -1, `inf`, `-inf`, "fro" or "nuc".

    Returns:
      A real number for each matrix. It is Inf if `x` is exactly singular, and NaN if it is not
      finite.

    Raises:
      ValueError: if `x` is not a matrix, is empty or is not square, or if `p` is not valid.

    Examples:
      >>> a = np.array([[1.0, 1.0], [0.0, 0.5]])
      >>> print(dl.cond(a, 1), dl.cond(a, np.inf), dl.cond(np.ones((2, 2)), 1))
      6.0 6.0 inf
    """
    require_choice("cond", "p", p, _NORMS)
    (x,) = promote("cond", x)
    require_matrix("cond", x)
    if 0 in x.shape[-2:]:
        raise ValueError(f"cond needs a matrix that is not empty, but got the shape {x.shape}.")
    if p not in (None, 2, -2):
        require_square(f"cond with p={p!r}", "a matrix", x)
    scaled = x / _unit(x)
    if p in (None, 2, -2):
        s = svd(scaled, compute_uv=False)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        assert p is not None
        inverse = GeneralSystem(inverse=True)(scaled).inverse
        # A maximum over several devices drops NaN.
        ratio = jnp.where(all_finite(inverse), _norm(scaled, p) * _norm(inverse, p), jnp.inf)
    finite = jnp.isfinite(x).all((-2, -1))
    return jnp.where(finite, jnp.where(jnp.isnan(ratio), jnp.inf, ratio), jnp.nan)


@compiled("M", "rtol", "tol")
def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> jax.Array:
    """The number of singular values above a threshold, as `jnp.linalg.matrix_rank`.

    Args:
      M: shape (..., m, n). A vector has rank 1 unless it is zero.
      rtol: another name for `tol`. As in JAX's code, and unlike NumPy's, it is not relative.
      hermitian: use (M + M^H) / 2, and its eigenvalues, which cost less.
      tol: the threshold, for all matrices or for each. By default it is max(m, n) eps times the
        largest singular value.

    Returns:
      An integer for each matrix. As in `lstsq`, it is 0 if `M` is not finite.

    Raises:
      ValueError: if both `rtol` and `tol` are given, or `M` is not square with `hermitian`.

    Examples:
      >>> a = np.diag([10.0, 0.1, 0.0])
      >>> print(dl.matrix_rank(a), dl.matrix_rank(a, tol=0.5))
      2 1
    """
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank got both rtol and tol, which mean the same. Pass one.")
    (a,) = promote("matrix_rank", M)
    if a.ndim < 2:
        return (a != 0).any().astype(jnp.int32)
    if hermitian:
        require_square("matrix_rank", "a Hermitian matrix", a)
    s = svd(jax.lax.stop_gradient(a), compute_uv=False, hermitian=hermitian)
    default = s.max(-1, initial=0) * (max(a.shape[-2:]) * jnp.finfo(a.dtype).eps)
    threshold = jnp.asarray(next(x for x in (tol, rtol, default) if x is not None))
    return (s > threshold[..., None]).sum(-1)
