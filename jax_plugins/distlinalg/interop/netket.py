"""Solvers for NetKet's `linear_solver=`, with the arguments and results of its own.

Call one with keywords alone to fix them: `linear_solver=pinv_smooth(rtol=1e-10)`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from .. import _api as dl
from .._routines.matmul import matmul
from ._extras import require

__all__ = ["cholesky", "pinv_smooth"]

_Partial = require("netket").jax.HashablePartial


def _dense(a: Any) -> Any:
    return a if isinstance(a, jax.Array | np.ndarray) else a.to_dense()


def cholesky(A: Any = None, b: Any = None, *, lower: bool = False, x0: Any = None) -> Any:
    """Solves A x = b for a Hermitian positive-definite A.

    Args:
      A: an array, or an operator with `to_dense`. It is left intact, for a fallback to use.
      b: a vector or a pytree.
      lower: ignored.
      x0: ignored.

    Returns:
      `(x, None)`, where x has the form of `b`. It is all NaN if `A` is not finite and positive
      definite. Without `A`, the result is this solver with its keywords fixed.

    Raises:
      ValueError: if `A` is not square, or `b` does not match it.

    Examples:
      >>> b = {"bias": jnp.array([4.0]), "weight": jnp.array([32.0])}
      >>> x, _ = dl.interop.netket.cholesky(np.diag([4.0, 16.0]), b)
      >>> print(x["bias"], x["weight"])
      [1.] [2.]
    """
    if A is None:
        return _Partial(cholesky, lower=lower)
    vector, restore = ravel_pytree(b)
    return restore(dl.solve(_dense(A), vector, assume_a="pos")), None


def pinv_smooth(
    A: Any = None,
    b: Any = None,
    *,
    rtol: float = 1e-14,
    rtol_smooth: float = 1e-14,
    x0: Any = None,
    return_eigvals: bool = False,
) -> Any:
    """Applies a softened pseudoinverse of a Hermitian A to b.

    An eigenvalue w that is a fraction f of the largest counts as 1 / (w (1 + (rtol_smooth / f)^6)).

    Args:
      A: an array, or an operator with `to_dense`.
      b: a vector or a pytree.
      rtol: an eigenvalue does not count at all if f <= rtol.
      rtol_smooth: the f at which an eigenvalue counts by half.
      x0: ignored.
      return_eigvals: add the eigenvalues to `info`, as "evals".

    Returns:
      `(x, info)`, where x has the form of `b`, and `info` has "eval_min", "eval_max", "rank" and
      "cond_number". x is all NaN if `A` is not finite, or the iteration fails. Without `A`, the
      result is this solver with its keywords fixed.

    Raises:
      ValueError: if `A` is not square, or `b` does not match it.

    Examples:
      >>> solver = dl.interop.netket.pinv_smooth(rtol=1e-4)  # for `linear_solver=`
      >>> x, info = solver(np.diag([1e-6, 2.0]), jnp.ones(2))
      >>> print(abs(x).round(3), info["rank"])
      [0.  0.5] 1
    """
    if A is None:
        return _Partial(
            pinv_smooth, rtol=rtol, rtol_smooth=rtol_smooth, return_eigvals=return_eigvals
        )
    (vector, restore), (w, v) = ravel_pytree(b), dl.eigh(_dense(A))
    fraction = abs(w / w[-1])
    weights = jnp.where(fraction > rtol, 1 / (w * (1 + (rtol_smooth / fraction) ** 6)), 0)
    dtype = jnp.result_type(v, vector)
    v, column = v.astype(dtype), vector.astype(dtype)[:, None]
    parts = matmul(v, column, like=((), ()), adjoints=(True, False))
    x = matmul(v, weights[:, None] * parts, like=column)[:, 0]
    info = {"eval_min": w[0], "eval_max": w[-1], "cond_number": w[-1] / w[0]}
    info |= {"rank": (w > rtol * w[-1]).sum()} | ({"evals": w} if return_eigvals else {})
    return restore(x), info
