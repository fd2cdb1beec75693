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
      b: positive definite. Solve a v = w b v, with v^H b v = 1.
      subset_by_index: (lo, hi) gives eigenpairs lo to hi - 1.
      with_info: return `(result, info)`. `info` is 0; or 1 if `a` is not finite or the iteration
        failed; or n + i if b's leading minor of order i is not positive definite.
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
    """The eigenvalues of `eigh`, at less cost."""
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
    """The singular value decomposition `(U, S, Vh)`, as `jnp.linalg.svd`.

    Args:
      a: shape (..., m, n), of any rank.
      full_matrices: make U and Vh square. For a tall matrix, U is then m x m.
      compute_uv: if false, return S alone.
      hermitian: use (a + a^H) / 2, and its eigenvectors, which cost less.
      subset_by_index: (lo, hi) keeps singular values lo to hi - 1, counted from the smallest. They
        still come in descending order.
      largest: keep this many of the largest, which is the truncated SVD. It implies
        `full_matrices=False`. On several devices, the cost of the vectors falls with their number.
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
    """The singular values, descending, as `jnp.linalg.svdvals`; or so many of the `largest`."""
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
    """`(u, p)` with a = u p, or a = p u for `side="left"`, as `jax.scipy.linalg.polar`.

    `u` has orthonormal columns or rows, and `p` is positive semidefinite, for any shape and rank.
    The result is always converged: `method` is only checked, and `eps` and `max_iterations` are
    ignored.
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
