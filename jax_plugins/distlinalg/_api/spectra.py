"""Eigenvalues, singular values and the polar decomposition."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._jax import private
from .._jax.shardings import alike, matrix_axes, per_row
from .._routines.eigh import Eigenpairs, Eigh
from .._routines.polar import polar_factors
from .._routines.rearrange import adjoint, permute, submatrix
from .._routines.svd import SVD
from .arguments import (
    align,
    compiled,
    promote,
    require_choice,
    require_matrix,
    require_range,
    require_square,
)
from .placement import OutSharding, placed


def _eigh(
    function: str, a: Any, b: Any, uplo: str | None, symmetrize: bool, subset: Any, vectors: bool
) -> Eigenpairs:
    require_choice(function, "UPLO", uplo, (None, "L", "U"))
    a, *rest = promote(function, a, *([] if b is None else [b]))
    require_square(function, "a matrix", a)
    if rest and rest[0].shape[-2:] != a.shape[-2:]:
        raise ValueError(f"{function} needs b of a's order, but got {rest[0].shape} for {a.shape}.")
    read = "both" if symmetrize else "upper" if uplo == "U" else "lower"
    subset = require_range(function, subset, a.shape[-1])
    upward = uplo == "U" and not rest
    return Eigh(read, subset, vectors, upward=upward)(*align(function, a, *rest))


@compiled("a", "b")
def eigh(
    a: ArrayLike,
    UPLO: str | None = None,
    symmetrize_input: bool = True,
    *,
    b: ArrayLike | None = None,
    subset_by_index: tuple[int, int] | None = None,
    with_info: bool = False,
    out_sharding: OutSharding = None,
) -> Any:
    """Eigenvalues, ascending, and eigenvectors of a Hermitian matrix, as `jnp.linalg.eigh`.

    Where eigenvalues repeat, an isolated eigenvector and a function of a cluster's span have their
    right derivatives. Other losses may get NaN. For a function of the matrix use `funmh`, and for
    one of the values alone `eigvalsh`, which are smooth there.

    Args:
      a: shape (..., n, n).
      UPLO: the triangle to read, "L" (the default) or "U", if `symmetrize_input` is false.
      symmetrize_input: use (a + a^H) / 2, and likewise for `b`.
      b: positive definite, of shape (..., n, n). Solve a v = w b v, with v^H b v = 1.
      subset_by_index: (lo, hi) gives eigenpairs lo to hi - 1.
      with_info: return `(result, info)`. `info` is 0; or 1 if `a` is not finite or the iteration
        failed; or n + i if b's leading minor of order i is not positive definite.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the eigenvectors.

    Returns:
      The named tuple `(eigenvalues, eigenvectors)`, with a vector in each column, of any sign or
      phase. Both are all NaN where `info` would be positive.

    Raises:
      ValueError: if `a` is not square, `b` does not match it, or `UPLO` or `subset_by_index` is
        not valid.

    Examples:
      The lowest mode of two masses on springs:

      >>> stiffness, mass = np.array([[6.0, -2.0], [-2.0, 4.0]]), np.diag([2.0, 1.0])
      >>> w, v = dl.eigh(stiffness, b=mass, subset_by_index=(0, 1))
      >>> print(w.round(3), v.shape, f"{v[1, 0] / v[0, 0]:.3f}")
      [2.] (2, 1) 1.000
    """
    w, v, info, _ = _eigh("eigh", a, b, UPLO, symmetrize_input, subset_by_index, vectors=True)
    result = private.EighResult(w, placed(v, out_sharding))
    return (result, info) if with_info else result


@compiled("a", "b")
def eigvalsh(
    a: ArrayLike,
    UPLO: str | None = "L",
    *,
    symmetrize_input: bool = True,
    b: ArrayLike | None = None,
    subset_by_index: tuple[int, int] | None = None,
) -> jax.Array:
    """The eigenvalues of a Hermitian matrix, as `jnp.linalg.eigvalsh`, at less cost than `eigh`.

    Args:
      a: shape (..., n, n).
      UPLO: the triangle to read, "L" or "U", if `symmetrize_input` is false.
      symmetrize_input: use (a + a^H) / 2, and likewise for `b`.
      b: positive definite, of shape (..., n, n). Solve a v = w b v.
      subset_by_index: (lo, hi) gives eigenvalues lo to hi - 1.

    Returns:
      Real numbers, ascending along the last dimension. They are all NaN if `a` is not finite, `b`
      is not finite and positive definite, or the iteration fails.

    Raises:
      ValueError: if `a` is not square, `b` does not match it, or `UPLO` or `subset_by_index` is
        not valid.

    Examples:
      >>> a = np.diag([4.0, 1.0, -1.0, 9.0])
      >>> print(dl.eigvalsh(a, subset_by_index=(0, 2)).round(3))  # The range is half-open.
      [-1.  1.]
    """
    return _eigh("eigvalsh", a, b, UPLO, symmetrize_input, subset_by_index, vectors=False).values


def any_svd(
    a: jax.Array, *, full: bool = False, fixed: bool = False, subset: tuple[int, int] | None = None
) -> list[jax.Array]:
    """u, s and vh, for any shape. If the vectors are `fixed`, they have no derivative."""
    decompose = SVD("full" if full else "reduced", fixed, subset=subset)
    if a.shape[-2] >= a.shape[-1]:
        s, u, vh, _ = decompose(a)
        return [u, s, vh]
    s, v, uh, _ = decompose(adjoint(a))
    return [adjoint(uh), s, alike(adjoint(v, like=a), a)]


def _hermitian_svd(a: jax.Array) -> list[jax.Array]:
    w, v, _, _ = Eigh()(a)
    order = jnp.argsort(-abs(w), dtype=jnp.int32)
    w = permute(w[..., None], order)[..., 0]
    uh = permute(adjoint(v), order)
    return [adjoint(uh), abs(w), uh * per_row(jnp.where(w < 0, -1, 1).astype(w.dtype), uh)]


@compiled("a")
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    *,
    largest: int | None = None,
    out_sharding: OutSharding = None,
) -> Any:
    """The singular value decomposition a = U S Vh, as `jnp.linalg.svd`.

    Args:
      a: shape (..., m, n), of any rank.
      full_matrices: make U and Vh square. For a tall matrix, U is then m x m.
      compute_uv: if false, return S alone.
      hermitian: use (a + a^H) / 2, and its eigenvectors, which cost less.
      subset_by_index: (lo, hi) keeps singular values lo to hi - 1, counted from the smallest. They
        still come in descending order. For vectors, it needs `full_matrices=False`.
      largest: keep this many of the largest, which is the truncated SVD. It implies
        `full_matrices=False`. On several devices, the cost of the vectors falls with their number.
      out_sharding: a `PartitionSpec` or `NamedSharding` for U and Vh, or a tuple with one for each.

    Returns:
      The named tuple `(U, S, Vh)`, where S is a vector in descending order. All is NaN if `a` is
      not finite, or the iteration fails.

    Raises:
      ValueError: if `a` is not a matrix, or not square with `hermitian`; or if `subset_by_index`
        or `largest` is not valid, or both are given.
      NotImplementedError: for a derivative where `full_matrices` adds columns.

    Examples:
      The nearest matrix of rank 1:

      >>> u, s, vh = dl.svd(np.array([[3.0, 1.0], [1.0, 3.0]]), largest=1)
      >>> print((u * s @ vh).round(3))
      [[2. 2.]
       [2. 2.]]
    """
    (a,) = promote("svd", a)
    require_matrix("svd", a)
    if hermitian:
        require_square("svd", "a Hermitian matrix", a)
    m, n = a.shape[-2:]
    k = min(m, n)
    lo, hi = (k - i for i in require_range("svd", subset_by_index, k)[::-1])
    if largest is not None:
        if subset_by_index is not None:
            raise ValueError("svd takes largest or subset_by_index. Leave one of them out.")
        if not (isinstance(largest, numbers.Integral) and 1 <= largest <= k):
            raise ValueError(f"svd needs an integer from 1 to {k} as largest, but got {largest!r}.")
        hi, full_matrices = int(largest), False
    subset = (lo, hi) if hi - lo < k else None
    if not compute_uv and hermitian:
        return -jnp.sort(-abs(Eigh(vectors=False)(a).values))[..., lo:hi]
    if not compute_uv:
        return SVD("values")(a if m >= n else adjoint(a)).s[..., lo:hi]
    if full_matrices and subset:
        raise ValueError("svd needs full_matrices=False with subset_by_index.")
    u, s, vh = _hermitian_svd(a) if hermitian else any_svd(a, full=full_matrices, subset=subset)
    if hermitian and subset:
        u, s, vh = (
            submatrix(u, (m, hi - lo), (0, lo)),
            s[..., lo:hi],
            submatrix(vh, (hi - lo, n), (lo, 0)),
        )
    u, vh = placed((u, vh), out_sharding)
    return private.SVDResult(u, s, vh)


def svdvals(x: ArrayLike, /, *, largest: int | None = None) -> jax.Array:
    """The singular values, as `jnp.linalg.svdvals`, at less cost than `svd`.

    Args:
      x: shape (..., m, n), of any rank.
      largest: keep this many of the largest. By default, all min(m, n).

    Returns:
      Real numbers, descending along the last dimension. They are all NaN if `x` is not finite, or
      the iteration fails.

    Raises:
      ValueError: if `x` is not a matrix, or `largest` is not an integer from 1 to min(m, n).

    Examples:
      >>> print(dl.svdvals(np.array([[3.0, 0.0, 4.0], [0.0, 1.0, 0.0]]), largest=1).round(3))
      [5.]
    """
    return svd(x, compute_uv=False, largest=largest)


@compiled("a")
def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
    out_sharding: OutSharding = None,
) -> tuple[jax.Array, jax.Array]:
    """The polar decomposition, as `jax.scipy.linalg.polar`, for any shape on either side.

    Args:
      a: shape (..., m, n), of any rank.
      side: "right" for a = u p, or "left" for a = p u.
      method: "qdwh" or "svd". It is only checked.
      eps: ignored. The result is always converged.
      max_iterations: ignored.
      out_sharding: a `PartitionSpec` or `NamedSharding` for u and p, or a tuple with one for each.

    Returns:
      `(u, p)`. `u` is shaped and sharded like `a`, with orthonormal columns or rows, and `p` is
      Hermitian positive-semidefinite. Both are all NaN if `a` is not finite, or the iteration
      fails.

    Raises:
      ValueError: if `a` is not a matrix, or `side` or `method` is not valid.

    Examples:
      Take a rotation apart from a stretch:

      >>> rotation, stretch = np.array([[0.6, -0.8], [0.8, 0.6]]), np.diag([2.0, 3.0])
      >>> u, p = dl.polar(rotation @ stretch)
      >>> print(np.allclose(u, rotation, atol=1e-5), np.allclose(p, stretch, atol=1e-5))
      True True
    """
    require_choice("polar", "side", side, ("right", "left"))
    require_choice("polar", "method", method, ("qdwh", "svd"))
    (a,) = promote("polar", a)
    require_matrix("polar", a)
    tall = a.shape[-2] >= a.shape[-1]
    left = (side == "left") == tall  # The adjoint has its Hermitian factor on the other side.
    found = polar_factors(a if tall else adjoint(a), matrix_axes(a), left=left)
    u = found.u if tall else alike(adjoint(found.u, like=a), a)
    return placed((u, alike(found.left if left else found.right, a)), out_sharding)
