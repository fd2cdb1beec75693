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
    square,
)
from .placement import OutSharding, placed


def _system(function: str, a: ArrayLike, assume_a: str, **wanted: bool) -> Solution:
    require_choice(function, "assume_a", assume_a, ("gen", "pos"))
    return system(assume_a, **wanted)(square(function, a))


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
        positive-definite matrix, of which both triangles are given. "sym" and "her" are for
        symmetric and Hermitian matrices that may be indefinite. As in JAX, they take LU too.
      with_info: return `(x, info)`, with an `info` for each matrix of `a`, as `lu_factor` or
        `cholesky` gives it.
      out_sharding: a `PartitionSpec` or `NamedSharding` for x.

    Returns:
      x, sharded like `b`. It is all NaN if `a` is not finite, has a zero pivot, or with "pos" is
      not positive definite. NaN or Inf in a column of `b` make that column NaN.

    Raises:
      ValueError: if `a` is not square, `b` does not match it, or `assume_a` is not valid.

    Examples:
      >>> a = dl.shard(np.array([[4.0, 2.0], [2.0, 5.0]]), dl.make_mesh())
      >>> print(dl.solve(a, np.array([8.0, 12.0]), assume_a="pos"))
      [1. 2.]

      A failure stays within its own matrix of a batch:

      >>> x, info = dl.solve(np.stack([np.eye(2), np.ones((2, 2))]), np.ones(2), with_info=True)
      >>> print(*x, info)
      [1. 1.] [nan nan] [0 2]
    """
    require_choice("solve", "assume_a", assume_a, ("gen", "sym", "her", "pos"))
    a, b = promote("solve", a, b)
    operands, restore = as_system("solve", a, b, vectors=b.ndim == 1)
    results = system(assume_a, info=bool(with_info))(*operands)
    x = placed(restore(results.x), out_sharding)
    return (x, results.info.reshape(a.shape[:-2])) if with_info else x


@compiled("a")
def inv(a: ArrayLike, *, assume_a: str = "gen", out_sharding: OutSharding = None) -> jax.Array:
    """The inverse, as `jnp.linalg.inv`. To apply it, `solve` costs less and is more accurate.

    Args:
      a: shape (..., n, n).
      assume_a: "gen" for LU, or "pos" for Cholesky, as in `solve`.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the inverse.

    Returns:
      The inverse, sharded like `a`. It is all NaN if `a` is not finite, has a zero pivot, or with
      "pos" is not positive definite.

    Raises:
      ValueError: if `a` is not square, or `assume_a` is not valid.

    Examples:
      Half precision is computed in float32, and returned in its own type:

      >>> inverse = dl.inv(jnp.array([[2, 1], [1, 1]], "bfloat16"))
      >>> inverse.dtype.name, inverse.tolist()
      ('bfloat16', [[1.0, -1.0], [-1.0, 2.0]])
    """
    return placed(_system("inv", a, assume_a, inverse=True).inverse, out_sharding)


@compiled("a")
def slogdet(a: ArrayLike, *, method: str | None = None, assume_a: str = "gen") -> Any:
    """The determinant's sign and the logarithm of its modulus, as `jnp.linalg.slogdet`.

    Args:
      a: shape (..., n, n).
      method: None, "lu" or "qr". It is only checked: `assume_a` selects the factorization.
      assume_a: "gen" for LU, or "pos" for Cholesky, as in `solve`.

    Returns:
      The named tuple `(sign, logabsdet)`. They are 0 and -inf after a zero pivot in LU. Both are
      NaN if `a` is not finite, or with "pos" is not positive definite.

    Raises:
      ValueError: if `a` is not square, or `method` or `assume_a` is not valid.

    Examples:
      This determinant is -1e60, far beyond the range of float32:

      >>> sign, logabsdet = dl.slogdet(np.diag([1e20, 1e20, -1e20]))
      >>> print(sign, f"{logabsdet / np.log(10):.1f}")
      -1.0 60.0
    """
    require_choice("slogdet", "method", method, (None, "lu", "qr"))
    found = _system("slogdet", a, assume_a, determinant=True)
    return private.SlogdetResult(found.sign, found.logdet)


@compiled("a")
def det(a: ArrayLike, *, assume_a: str = "gen") -> jax.Array:
    """The determinant, as `jnp.linalg.det`. It overflows easily, which `slogdet` does not.

    Args:
      a: shape (..., n, n).
      assume_a: "gen" for LU, or "pos" for Cholesky, as in `solve`.

    Returns:
      A number for each matrix. It is 0 after a zero pivot in LU. It is NaN if `a` is not finite,
      or with "pos" is not positive definite.

    Raises:
      ValueError: if `a` is not square, or `assume_a` is not valid.

    Examples:
      The gradient is the matrix of cofactors, at a singular matrix too:

      >>> value, gradient = jax.value_and_grad(dl.det)(jnp.array([[2.0, 4.0], [1.0, 2.0]]))
      >>> print(abs(value), *gradient.round(3))
      0.0 [ 2. -1.] [-4.  2.]
    """
    require_choice("det", "assume_a", assume_a, ("gen", "pos"))
    return Det(positive=assume_a == "pos")(square("det", a)).value


@compiled("a")
def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    with_info: bool = False,
    out_sharding: OutSharding = None,
) -> Any:
    """The LU factors in the form that `lu_solve` takes, as `jax.scipy.linalg.lu_factor`.

    Args:
      a: shape (..., m, n).
      overwrite_a: ignored.
      check_finite: ignored.
      with_info: return `((lu, pivots), info)`. `info` is 0, or the position, from 1, of the first
        pivot that is zero or not finite.
      out_sharding: a `PartitionSpec` or `NamedSharding` for `lu`.

    Returns:
      `(lu, pivots)`. `lu` is sharded like `a`, and holds U, and below it L without its diagonal of
      ones. Step i swapped rows i and `pivots[i]`, which on several devices need not be SciPy's
      choice. Factors with a zero pivot are valid. If `a` is not finite, `lu` is all NaN.

    Raises:
      ValueError: if `a` is not a matrix.

    Examples:
      >>> (lu, pivots), info = dl.lu_factor(np.array([[1.0, 2.0], [2.0, 4.0]]), with_info=True)
      >>> print(lu)
      [[2.  4. ]
       [0.5 0. ]]
      >>> print(pivots, info)  # The second pivot is zero.
      [1 1] 2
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

    Args:
      lu_and_piv: the pair that `lu_factor` returns for a square matrix.
      b: shape (n,) or (..., n, k). Batch dimensions broadcast.
      trans: op(a) is a for 0, its transpose for 1, and its adjoint for 2.
      overwrite_b: ignored.
      check_finite: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for x.

    Returns:
      x, sharded like `b`. A column that is not finite, as after a zero pivot, is all NaN.

    Raises:
      ValueError: if the factors are not square, the pivots or `b` do not match them, or `trans`
        is not valid.
      TypeError: if `lu_and_piv` is not a pair.

    Examples:
      One factorization serves a matrix and its transpose:

      >>> factors, b = dl.lu_factor(np.array([[0.0, 2.0], [4.0, 0.0]])), np.array([4.0, 8.0])
      >>> print(dl.lu_solve(factors, b), dl.lu_solve(factors, b, trans=1))
      [2. 2.] [4. 1.]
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
