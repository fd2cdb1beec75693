"""QR, the pseudoinverse and least squares."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from .. import _options
from .._jax import private
from .._jax.shardings import alike, broadcast_like, per_row
from .._plan import methods
from .._routines import rearrange
from .._routines.column_pivots import pivoted
from .._routines.eigh import Eigh
from .._routines.matmul import matmul
from .._routines.qr import QR
from .._routines.rearrange import adjoint, flipped
from .._routines.routine import add, under
from .arguments import align, compiled, promote, require_choice, require_matrix, require_square
from .placement import OutSharding, placed
from .spectra import any_svd

_FIRST, _SECOND, _BOTH = (True, False), (False, True), (True, True)  # which factors are adjoints
# With more, a tall matrix's triangle and its SVD may give twice the error of stock JAX's lstsq.
_UNREFINED_COLUMNS = 256


@compiled("a")
def qr(
    a: ArrayLike, mode: str = "reduced", *, pivoting: bool = False, out_sharding: OutSharding = None
) -> Any:
    """The QR factorization, as `jnp.linalg.qr`.

    Args:
      a: shape (..., m, n), of any rank.
      mode: with k = min(m, n), "reduced" gives Q and R of shapes (m, k) and (k, n), and "complete"
        (m, m) and (m, n). "r" gives R alone, and "raw" NumPy's Householder form `(h, tau)`.
      pivoting: factor `a[:, p]`, in which the longest column that is left always goes next. R's
        diagonal then falls in modulus, down to rounding, and shows the rank.
      out_sharding: a `PartitionSpec` or `NamedSharding` for all the matrices that are returned,
        or a tuple with one for each.

    Returns:
      The named tuple `(Q, R)`, or what `mode` asks for. With `pivoting` it is `(Q, R, p)`, `(R, p)`
      or `(h, tau, p)`. The signs of R's diagonal may differ from LAPACK's. All is NaN if `a` is not
      finite.

    Raises:
      ValueError: if `a` is not a matrix, or `mode` is not valid. NumPy's old "full", which means
        "reduced", is valid only without `pivoting`.
      NotImplementedError: for a derivative in mode "raw".

    Examples:
      Keep the Q of a tall matrix sharded by rows, and give each device all of the small R:

      >>> rows = jax.P(("x", "y"))
      >>> a = dl.shard(np.tile(np.eye(2), (jax.device_count(), 1)), dl.make_mesh(), rows)
      >>> q, r = dl.qr(a, out_sharding=(rows, jax.P()))
      >>> q.addressable_data(0).shape, r.is_fully_replicated
      ((2, 2), True)
    """
    require_choice("qr", "mode", mode, ("reduced", "complete", "r", "raw", "full"))
    (a,) = promote("qr", a)
    require_matrix("qr", a)
    if pivoting and mode == "full":
        raise ValueError(
            'qr with pivoting does not take mode="full", which NumPy and SciPy read differently. '
            'Use "complete" for a square Q, or "reduced".'
        )
    if pivoting:
        a, order = pivoted(a)
        return *jax.tree.leaves(qr(a, mode, out_sharding=out_sharding)), order
    if mode == "raw":
        _, _, raw, tau = QR("raw", raw_axes=flipped(a))(a)
        return private.QRResult(placed(raw, out_sharding), tau)
    q, r, _, _ = QR("reduced" if mode == "full" else mode)(a)
    return placed(r if mode == "r" else private.QRResult(q, r), out_sharding)


def _inverted(s: jax.Array, keep: jax.Array) -> jax.Array:
    """NaN stays, so that a failure shows in all that follows."""
    return keep / jnp.where(keep | jnp.isnan(s), jax.lax.stop_gradient(s), 1)


def _unless_rank(rank: int, inverse: jax.Array, x: jax.Array) -> jax.Array:
    """x, which has a factor 1 - P A or 1 - A P of this order. At full rank it is all rounding."""
    if rank > inverse.shape[-1]:
        return x
    full = (inverse != 0).all(-1)[..., None, None]
    return jnp.where(broadcast_like(full, x), 0, x)


def _as_identity(f: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """f(x), which is x in exact arithmetic, and is transposed so."""
    return jax.lax.custom_linear_solve(lambda x: x, x, lambda _, x: f(x), lambda _, x: x)


# In these two, `svd` is (u, 1 / s, vh). It has no derivative: theirs are taken through a, by the
# formulas of Golub and Pereyra, which hold at constant rank and never divide by a gap.


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _pseudoinverse(options: _options.Options, a: jax.Array, svd: Any) -> jax.Array:
    u, inverse, vh = svd
    with under(options):
        return matmul(vh * per_row(inverse, vh), u, like=flipped(a), adjoints=_BOTH)


@_pseudoinverse.defjvp
def _(options: _options.Options, primals: Any, tangents: Any) -> Any:
    # dP = -P dA P + P P^H dA^H (1 - A P) + (1 - P A) dA^H P^H P, never forming the larger square.
    (a, svd), da = primals, tangents[0]
    result = _pseudoinverse(options, a, svd)
    with under(options):
        wide = a.shape[-2] < a.shape[-1]
        a, da, p = (adjoint(x) if wide else x for x in (a, alike(da, a), result))
        # In the unit of the largest entry of P, since P P^H has twice its exponent.
        largest = abs(svd[1]).max(-1, initial=0)[..., None, None]
        unit = largest + (largest == 0)
        a, da, p = a * unit, da * unit, p / unit
        square = functools.partial(matmul, like=a)
        gram, pda = square(p, p, adjoints=_SECOND), square(p, da)
        turned = adjoint(pda)
        right = square(gram, square(da, a, adjoints=_FIRST))
        left = turned - square(square(p, a), turned)
        beyond = matmul(gram, da, like=p, adjoints=_SECOND)
        (m, n), inverse = a.shape[-2:], svd[1]
        left = _unless_rank(n, inverse, left)
        right, beyond = (_unless_rank(m, inverse, x) for x in (right, beyond))
        dp = matmul(left - pda - right, p, like=p) + beyond
        return result, broadcast_like(unit * (adjoint(dp) if wide else dp), result)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solution(options: _options.Options, a: jax.Array, b: jax.Array, svd: Any) -> jax.Array:
    # Factor by factor: a product with the pseudoinverse would not be backward stable.
    (u, inverse, vh), (m, n) = svd, a.shape[-2:]
    times = functools.partial(matmul, like=b)

    def expanded(y: jax.Array) -> jax.Array:
        return times(vh, y * per_row(inverse, y), adjoints=_FIRST)

    def refined(y: jax.Array) -> jax.Array:
        if b.shape[-1] < n:
            residual = y - times(u, times(a, expanded(y)), adjoints=_FIRST)
        else:
            residual = y - times(matmul(u, a, like=vh, adjoints=_FIRST), expanded(y))
        # Small singular values hardly count in the backward error, and might not converge.
        large = inverse * jnp.finfo(a.dtype).eps ** 0.5 < inverse[..., :1]
        return y + jnp.where(per_row(large, y) & jnp.isfinite(residual), residual, 0)

    with under(options):
        y = times(u, b, adjoints=_FIRST)
        if n > _UNREFINED_COLUMNS and m >= methods.CHOLESKY_QR_ASPECT * n:
            y = _as_identity(refined, y)
        # A column is finite, or all NaN.
        return _as_identity(lambda x: x + (x - x).sum(-2, keepdims=True), expanded(y))


@functools.partial(_solution.defjvp, symbolic_zeros=True)
def _(options: _options.Options, primals: Any, tangents: Any) -> Any:
    # dx = P (db - dA x + P^H dA^H r - A z) + z, with r = b - A x and z = dA^H P^H x.
    (a, b, svd), (da, db, _) = primals, tangents
    x, p = _solution(options, a, b, svd), _pseudoinverse(options, a, svd)
    with under(options):
        times = functools.partial(matmul, like=b)
        change: Any = None if isinstance(db, SymbolicZero) else db
        z = None
        if not isinstance(da, SymbolicZero):
            da, r = alike(da, a), add(b, -times(a, x))
            z = times(da, times(p, x, adjoints=_FIRST), adjoints=_FIRST)
            back = times(p, times(da, r, adjoints=_FIRST), adjoints=_FIRST)
            back, z = (
                _unless_rank(k, svd[1], y) for k, y in zip(a.shape[-2:], (back, z), strict=True)
            )
            change = add(change, back - times(da, x) - times(a, z))
        return x, add(z, times(p, change))


@compiled("a", "rtol", "rcond")
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> jax.Array:
    """The pseudoinverse, as `jnp.linalg.pinv`. To apply it, `lstsq` is more accurate.

    Args:
      a: shape (..., m, n), of any rank.
      rtol: singular values up to this fraction of the largest count as zero. It is a scalar, or
        has one entry for each matrix. By default 10 max(m, n) eps.
      hermitian: use (a + a^H) / 2, and its eigenvectors, which cost less.
      rcond: another name for `rtol`.
      out_sharding: a `PartitionSpec` or `NamedSharding` for the result.

    Returns:
      An array of shape (..., n, m). It is all NaN if `a` is not finite, or the iteration fails.

    Raises:
      ValueError: if `a` is not a matrix, or not square with `hermitian`; if `rtol` has the wrong
        shape; or if both `rtol` and `rcond` are given.

    Examples:
      >>> a = np.diag([2.0, 0.125])
      >>> print(dl.pinv(a).diagonal().round(1))
      [0.5 8. ]
      >>> print(dl.pinv(a, rtol=0.1).diagonal().round(1))
      [0.5 0. ]
    """
    if rtol is not None and rcond is not None:
        raise ValueError("pinv got both rtol and rcond, which mean the same. Pass one.")
    (a,) = promote("pinv", a)
    require_matrix("pinv", a)
    if hermitian:
        require_square("pinv", "a Hermitian matrix", a)
        a = rearrange.hermitian(a)
        s, u, _, _ = Eigh()(jax.lax.stop_gradient(a))
        vh = adjoint(u)
    else:
        u, s, vh = any_svd(jax.lax.stop_gradient(a))
    default = 10 * max(a.shape[-2:]) * jnp.finfo(a.dtype).eps
    cutoff = jnp.asarray(next(x for x in (rtol, rcond, default) if x is not None), s.dtype)
    if cutoff.ndim and cutoff.shape != a.shape[:-2]:
        raise ValueError(
            f"pinv needs an rtol of shape () or {a.shape[:-2]}, but got {cutoff.shape}."
        )
    keep = abs(s) > cutoff[..., None] * abs(s).max(-1, keepdims=True, initial=0)
    p = _pseudoinverse(_options.current(), a, (u, _inverted(s, keep), vh))
    return placed(alike(p, a), out_sharding)


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    rcond: float | None = None,
    *,
    numpy_resid: bool = False,
    out_sharding: OutSharding = None,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The least-squares solution of least norm, as `jnp.linalg.lstsq`, with batches too.

    Args:
      a: shape (..., m, n), of any rank.
      b: shape (m,) or (..., m, k). Batch dimensions broadcast.
      rcond: singular values below this fraction of the largest count as zero. By default
        max(m, n) eps; if negative, eps.
      numpy_resid: as in NumPy, return no residuals if rank < n or m <= n.
      out_sharding: a `PartitionSpec` or `NamedSharding` for x.

    Returns:
      `(x, residuals, rank, singular_values)`, with a squared residual norm for each column of `b`.
      If `a` is not finite, or the iteration fails, the rank is 0 and the rest is NaN.
      A column of `b` that is not finite makes that column of `x` NaN.

    Raises:
      ValueError: if `a` is not a matrix, or `b` does not match it; or for `numpy_resid` under `jit`
        or with a batch.

    Examples:
      Two equal columns share the weight:

      >>> x, residuals, rank, _ = dl.lstsq(np.ones((3, 2)), np.array([1.0, 2.0, 3.0]))
      >>> print(x.round(3), residuals.round(3), rank)
      [1. 1.] [2.] 1
    """
    x, residuals, rank, s = _lstsq(a, b, rcond, out_sharding)
    if numpy_resid:
        if isinstance(rank, jax.core.Tracer) or rank.ndim:
            raise ValueError(
                "With numpy_resid=True the shape of lstsq's residuals depends on the rank, so it "
                "takes one matrix, outside jit. Leave it out, and test the returned rank."
            )
        m, n = jnp.shape(a)
        residuals = residuals if rank == n < m else residuals[:0]
    return x, residuals, rank, s


@compiled("a", "b", "rcond")
def _lstsq(
    a: ArrayLike, b: ArrayLike, rcond: Any, out_sharding: OutSharding
) -> tuple[jax.Array, ...]:
    a, b = promote("lstsq", a, b)
    require_matrix("lstsq", a)
    m, n = a.shape[-2:]
    if b.ndim == 0 or b.shape[-min(b.ndim, 2)] != m:
        raise ValueError(f"lstsq needs b of shape ({m},) or (..., {m}, k), but got {b.shape}.")
    matrix, columns = align("lstsq", a, b[:, None] if b.ndim == 1 else b)
    u, s, vh = any_svd(matrix, fixed=True)
    eps = jnp.finfo(a.dtype).eps
    cutoff = eps * max(m, n) if rcond is None else jnp.where(rcond < 0, eps, rcond)
    keep = (s > 0) & (s >= jnp.asarray(cutoff, s.dtype) * s[..., :1])
    factors = jax.lax.stop_gradient((u, _inverted(s, keep), vh))
    x = _solution(_options.current(), matrix, columns, factors)
    r = add(columns, -matmul(matrix, x, like=columns))
    rank, s = keep.sum(-1).reshape(a.shape[:-2]), s.reshape(*a.shape[:-2], min(m, n))
    return (
        placed(x.squeeze(-1) if b.ndim == 1 else x, out_sharding),
        (r * r.conj()).real.sum(-2),
        rank,
        s,
    )
