"""Square systems, inverses, determinants and LU factors."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._jax import private
from .._routines.determinant import Det
from .._routines.lu import LU
from .._routines.rearrange import permute
from .._routines.system import Solution, system
from .._routines.triangular import substitute
from .arguments import (
    align,
    as_system,
    compiled,
    holds_vectors,
    promote,
    require_choice,
    require_matrix,
    require_square,
)
from .placement import OutSharding, placed


def _square(function: str, a: ArrayLike) -> jax.Array:
    (a,) = promote(function, a)
    require_square(function, "a matrix", a)
    return a


def _system(function: str, a: ArrayLike, assume_a: str, **wanted: bool) -> Solution:
    require_choice(function, "assume_a", assume_a, ("gen", "pos"))
    return system(assume_a, **wanted)(_square(function, a))


@compiled("a", "b")
def solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    assume_a: str = "gen",
    with_info: bool = False,
    out_sharding: OutSharding = None,
) -> Any:
    """Solves a x = b, as `jnp.linalg.solve`.

    Args:
      a: shape (..., n, n).
      b: shape (n,) or (..., n, k). Batch dimensions broadcast.
      assume_a: "gen" for LU with row pivoting, or "pos" for Cholesky on a Hermitian
        positive-definite matrix, of which both triangles are given.
      with_info: return `(x, info)`, with an `info` for each matrix of `a`, as `lu_factor` or
        `cholesky` gives it.

    Returns:
      x, sharded like `b`. It is all NaN if the factorization fails.
    """
    require_choice("solve", "assume_a", assume_a, ("gen", "pos"))
    a, b = promote("solve", a, b)
    operands, restore = as_system("solve", a, b, vectors=b.ndim == 1)
    results = system(assume_a, info=bool(with_info))(*operands)
    x = placed(restore(results.x), out_sharding)
    return (x, results.info.reshape(a.shape[:-2])) if with_info else x


@compiled("a")
def inv(a: ArrayLike, *, assume_a: str = "gen", out_sharding: OutSharding = None) -> jax.Array:
    """The inverse, sharded like `a`, as `jnp.linalg.inv`. See `solve` for `assume_a`."""
    return placed(_system("inv", a, assume_a, inverse=True).inverse, out_sharding)


@compiled("a")
def slogdet(a: ArrayLike, *, method: str | None = None, assume_a: str = "gen") -> Any:
    """The determinant as `(sign, logabsdet)`, as `jnp.linalg.slogdet`.

    See `solve` for `assume_a`, which alone selects the factorization: `method` is only checked.
    """
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    found = _system("slogdet", a, assume_a, determinant=True)
    return private.SlogdetResult(found.sign, found.logdet)


@compiled("a")
def det(a: ArrayLike, *, assume_a: str = "gen") -> jax.Array:
    """The determinant, as `jnp.linalg.det`. Its gradient is right at singular matrices too."""
    require_choice("det", "assume_a", assume_a, ("gen", "pos"))
    return Det(positive=assume_a == "pos")(_square("det", a)).value


@compiled("a")
def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    with_info: bool = False,
    out_sharding: OutSharding = None,
) -> Any:
    """The pair `(lu, pivots)` in SciPy's form, as `jax.scipy.linalg.lu_factor`.

    Args:
      a: shape (..., m, n).
      overwrite_a, check_finite: ignored.
      with_info: return `((lu, pivots), info)`. `info` is 0, or the position, from 1, of the first
        pivot that is zero or not finite. Factors with a zero pivot are valid; others are all NaN.
    """
    (a,) = promote("lu_factor", a)
    require_matrix("lu_factor", a)
    lu, pivots, info = LU()(a)
    lu = placed(lu, out_sharding)
    return ((lu, pivots), info) if with_info else (lu, pivots)


@compiled("lu_and_piv", "b")
def lu_solve(
    lu_and_piv: tuple[jax.Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """Solves op(a) x = b from `lu_factor(a)`, as `jax.scipy.linalg.lu_solve`.

    op(a) is a, its transpose or its adjoint, for `trans` 0, 1 or 2. `b` has shape (n,) or
    (..., n, k). `overwrite_b` and `check_finite` are ignored.
    """
    require_choice("lu_solve", "trans", trans, (0, 1, 2))
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise TypeError("lu_solve needs the pair (lu, pivots) that lu_factor returns.")
    (lu, b), pivots = promote("lu_solve", lu_and_piv[0], b), jnp.asarray(lu_and_piv[1])
    if pivots.shape != lu.shape[:-1] or not jnp.issubdtype(pivots.dtype, jnp.integer):
        raise ValueError(
            f"lu_solve needs integer pivots of shape {lu.shape[:-1]}, as lu_factor returns them, "
            f"but got {pivots.dtype}{list(pivots.shape)}."
        )
    (lu, x), restore = as_system("lu_solve", lu, b, vectors=holds_vectors(lu, b))
    n, adjoint = lu.shape[-1], trans != 0
    order = jax.lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32).clip(0, n - 1), n)
    order = align("lu_solve", order[..., None], lu)[0].squeeze(-1)

    x = (x.conj() if trans == 1 else x) if adjoint else permute(x, order)
    for lower in (not adjoint, adjoint):
        x = substitute(lu, x, lower=lower, adjoints=(adjoint,), unit=lower)
    x = permute(x, order, undo=True) if adjoint else x
    return placed(restore(x.conj() if trans == 1 else x), out_sharding)
