"""The Cholesky factorization, and solves with triangular matrices."""

from typing import Any

import jax
from jax.typing import ArrayLike

from .._routines.cholesky import Cholesky
from .._routines.triangular import substitute
from .arguments import as_system, compiled, holds_vectors, promote, require_choice, require_square
from .placement import OutSharding, placed


@compiled("a")
def cholesky(
    a: ArrayLike,
    *,
    upper: bool = False,
    symmetrize_input: bool = True,
    with_info: bool = False,
    out_sharding: OutSharding = None,
) -> Any:
    """The Cholesky factor of a Hermitian positive-definite matrix, as `jnp.linalg.cholesky`.

    Args:
      a: shape (..., n, n).
      upper: return U with a = U^H U, rather than L with a = L L^H.
      symmetrize_input: factor (a + a^H) / 2. If false, read the lower triangle alone.
      with_info: return `(factor, info)`. `info` is 0, or the order of the first leading minor
        that is not finite and positive definite.

    Returns:
      The factor, sharded like `a`. It is all NaN if the factorization fails.
    """
    (a,) = promote("cholesky", a)
    require_square("cholesky", "a matrix", a)
    read = "both" if symmetrize_input else "lower"
    factor, info = Cholesky(read, lower=not upper)(a)
    factor = placed(factor, out_sharding)
    return (factor, info) if with_info else factor


def cho_factor(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out_sharding: OutSharding = None,
) -> tuple[jax.Array, bool]:
    """The pair `(factor, lower)` that `cho_solve` takes, as `jax.scipy.linalg.cho_factor`.

    Reads only the triangle of `a` that `lower` names. `overwrite_a` and `check_finite` are ignored.
    """
    return _cho_factor(a, _static("cho_factor", lower), out_sharding), lower


def _static(function: str, lower: Any) -> bool:
    if isinstance(lower, jax.core.Tracer):
        raise TypeError(
            f"{function} needs `lower` as a Python bool, but a transformation has traced it. Pass "
            "only the factor through jit, vmap or scan, and pair it with `lower` inside."
        )
    return bool(lower)


@compiled("a")
def _cho_factor(a: ArrayLike, lower: bool, out_sharding: OutSharding) -> jax.Array:
    (a,) = promote("cho_factor", a)
    require_square("cho_factor", "a matrix", a)
    return placed(Cholesky("lower" if lower else "upper", lower)(a).factor, out_sharding)


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """Solves a x = b from `cho_factor(a)`, as `jax.scipy.linalg.cho_solve`.

    `b` has shape (n,) or (..., n, k). `overwrite_b` and `check_finite` are ignored.
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("cho_solve needs the pair (factor, lower) that cho_factor returns.")
    lower = _static("cho_solve", c_and_lower[1])
    return _substitute(c_and_lower[0], b, "cho_solve", lower, (not lower, lower), out_sharding)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
    *,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """Solves op(a) x = b for a triangular matrix, as `jax.scipy.linalg.solve_triangular`.

    Args:
      a: shape (..., n, n). Only the triangle that `lower` names is read.
      b: shape (n,) or (..., n, k).
      trans: op(a) is a for 0 or "N", its transpose for 1 or "T", and its adjoint for 2 or "C".
      unit_diagonal: take the diagonal to be ones, without reading it.
      overwrite_b, debug, check_finite: ignored.

    Returns:
      x, sharded like `b`. A column that is not finite is all NaN.
    """
    require_choice("solve_triangular", "trans", trans, (0, 1, 2, "N", "T", "C"))
    lower, adjoints = _static("solve_triangular", lower), (trans not in (0, "N"),)
    return _substitute(
        a,
        b,
        "solve_triangular",
        lower,
        adjoints,
        out_sharding,
        bool(unit_diagonal),
        trans in (1, "T"),
    )


@compiled("t", "b")
def _substitute(
    t: ArrayLike,
    b: ArrayLike,
    function: str,
    lower: bool,
    adjoints: tuple[bool, ...],
    out_sharding: OutSharding,
    unit: bool = False,
    conjugate: bool = False,
) -> jax.Array:
    t, b = promote(function, t, b)
    (t, b), restore = as_system(function, t, b, vectors=holds_vectors(t, b))
    b = b.conj() if conjugate else b
    x = substitute(t, b, lower=lower, adjoints=adjoints, unit=unit)
    return placed(restore(x.conj() if conjugate else x), out_sharding)
