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
      out_sharding: a `PartitionSpec` or `NamedSharding` for the factor.

    Returns:
      The factor, sharded like `a`. It is all NaN if `a` is not finite and positive definite.

    Raises:
      ValueError: if `a` is not square.

    Examples:
      >>> a = dl.shard(np.array([[4.0, 2.0], [2.0, 10.0]]), dl.make_mesh())
      >>> factor, info = dl.cholesky(a, with_info=True)
      >>> print(factor)
      [[2. 0.]
       [1. 3.]]
      >>> factor, info = dl.cholesky(-a, with_info=True)
      >>> print(np.isnan(factor).all(), info)
      True 1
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
    """The Cholesky factor in the form that `cho_solve` takes, as `jax.scipy.linalg.cho_factor`.

    Args:
      a: Hermitian positive-definite, of shape (..., n, n). Only one triangle is read.
      lower: read the lower triangle and give L, rather than the upper one and U. A Python bool.
      overwrite_a: ignored. To reuse a's memory, donate it to your own `jit`.
      check_finite: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the factor.

    Returns:
      `(factor, lower)`. The factor is sharded like `a`, and is all NaN if `a` is not finite and
      positive definite.

    Raises:
      ValueError: if `a` is not square.
      TypeError: if `lower` is traced.

    Examples:
      >>> factor, lower = dl.cho_factor(np.array([[4.0, 2.0], [np.nan, 10.0]]))
      >>> print(factor)  # The lower triangle was not read.
      [[2. 1.]
       [0. 3.]]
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

    Args:
      c_and_lower: the pair that `cho_factor` returns. `lower` must stay a Python bool, so pass
        only the factor through `jit`, `vmap` or `scan`.
      b: shape (n,) or (..., n, k). Batch dimensions broadcast.
      overwrite_b: ignored.
      check_finite: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for x.

    Returns:
      x, sharded like `b`. A column that is not finite is all NaN, as each is if `cho_factor`
      failed.

    Raises:
      ValueError: if the factor is not square, or `b` does not match it.
      TypeError: if `c_and_lower` is not a pair, or `lower` is traced.

    Examples:
      >>> factor, lower = dl.cho_factor(np.array([[4.0, 2.0], [2.0, 5.0]]))
      >>> solve = jax.jit(lambda factor, b: dl.cho_solve((factor, lower), b))
      >>> print(solve(factor, np.array([8.0, 12.0])))
      [1. 2.]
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
      a: shape (..., n, n). Only one triangle is read.
      b: shape (n,) or (..., n, k). Batch dimensions broadcast.
      trans: op(a) is a for 0 or "N", its transpose for 1 or "T", and its adjoint for 2 or "C".
      lower: read the lower triangle, rather than the upper. A Python bool.
      unit_diagonal: take the diagonal to be ones, without reading it.
      overwrite_b: ignored.
      debug: ignored.
      check_finite: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for x.

    Returns:
      x, sharded like `b`. A column that is not finite, as after a zero on the diagonal, is all NaN.

    Raises:
      ValueError: if `a` is not square, `b` does not match it, or `trans` is not valid.
      TypeError: if `lower` is traced.

    Examples:
      >>> a = np.array([[2.0, 0.0], [1.0, 4.0]])
      >>> b = np.array([[2.0, 2.0], [9.0, np.inf]])
      >>> print(dl.solve_triangular(a, b, lower=True))  # A bad column spoils no other.
      [[ 1. nan]
       [ 2. nan]]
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
