"""QR of a tall matrix by products alone: A^H A = R^H R, and Q = A R^-1.

One such pass loses orthogonality as the square of the condition number, so passes are repeated
until the last begins from nearly orthonormal columns. Where A^H A is too ill-conditioned to factor,
its diagonal is shifted (Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa). A pass takes
4 m n^2 flops and two collectives.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import in_strips, materialized
from .._jax.fusion import total
from .._jax.phases import phase
from .._kernels import dot
from .._layout import Matrix
from . import tsqr

_MOST_PASSES = 4
# A pass may magnify the rounding of a column this much, or n times if that is more.
_MOST_GROWTH = 128
# Above this growth, an uncorrected pass would have over twice the error of Householder's method.
_GENTLE_GROWTH = 20
_RUN = 32  # terms that may be added one after another


class _Pass(NamedTuple):
    r: jax.Array
    inverse: jax.Array
    sound: jax.Array  # whether (Q R^-1) R is Q to within rounding
    gentle: jax.Array  # whether it is so without a correction
    last: jax.Array  # whether Q R^-1 is orthonormal


def _squared_norms(q: jax.Array) -> jax.Array:
    """Summed as a tree. A product's running sum rounds one way in data of only a few values."""
    squares = q * q.conj()
    if jnp.iscomplexobj(q):  # XLA:CPU would store the squares.
        padded = jnp.pad(squares, ((0, -len(q) % _RUN), (0, 0)))
        squares = total(padded.reshape(-1, _RUN, q.shape[1]), 1)
    return squares.sum(0).real.astype(q.dtype)


def _small_part(gram: jax.Array, m: int) -> _Pass:
    n, limits = len(gram), jnp.finfo(gram.dtype)
    squares, identity = gram.diagonal().real, jnp.eye(n, dtype=gram.dtype)
    norms = jnp.sqrt(squares)
    unit = gram / norms / norms[:, None]
    shift = 8 * n**0.5 * limits.eps * jnp.linalg.norm(unit)
    plain = jnp.linalg.cholesky(unit, upper=True)
    usable = (plain.diagonal().real ** 2 > shift).all()
    r = lax.cond(
        usable, lambda: plain, lambda: jnp.linalg.cholesky(unit + shift * identity, upper=True)
    )
    inverse = lax.linalg.triangular_solve(r, identity)
    # A product with the inverse is not backward stable as a solve is, but its error is known.
    growth = dot((abs(inverse) ** 2).sum(0), abs(r) ** 2).max()
    in_range = (squares > limits.tiny / limits.eps**2).all()
    # The next pass adds rounding of a column's size to every row of R. That would drown the small
    # rows of a graded band, in which Householder's method leaves exact zeros.
    level = ((abs(unit) * norms).max(1) >= norms.max() / m).all()
    return _Pass(
        r * norms,
        inverse / norms[:, None],
        in_range & level & (growth <= max(_MOST_GROWTH, n) ** 2),
        growth <= _GENTLE_GROWTH**2,
        usable & (jnp.linalg.norm(unit - identity) <= 0.5),
    )


@phase("cholesky_qr")
def factor(a: Matrix, normalize: tsqr.Normalize, *, only_r: bool) -> tsqr.TallFactors:
    """For a matrix in blocks of whole rows.

    No unsound pass is made, so A = Q R always holds to rounding. If Q does not become orthonormal,
    TSQR goes on from it, which frees A. For `only_r` it begins again from A, which frees Q.
    """

    def examine(q: jax.Array, *, may_be_last: bool = True) -> _Pass:
        gram = dot(q.conj().T, q)
        if may_be_last:  # XLA:GPU makes a loop of a scatter in complex128.
            gram = jnp.where(jnp.eye(len(gram), dtype=bool), _squared_norms(q), gram)
        return a.grid.on_root(lambda x: _small_part(x, a.shape[0]), a.grid.sum(gram))

    def advance(state: Any) -> Any:
        count, q, r, now = state

        def divided(strip: jax.Array, _: Any) -> jax.Array:
            rough = dot(strip, now.inverse)
            return rough + dot(strip - dot(rough, now.r), now.inverse)

        q = in_strips(q, 0, divided)
        return count + 1, q, dot(now.r, r), examine(q)

    first = examine(a.local, may_be_last=False)
    identity = jnp.eye(a.shape[1], dtype=a.stored.dtype)
    at_once = first.sound & first.gentle  # or else the first pass is the loop's too
    q = dot(a.local, jnp.where(at_once, first.inverse, identity))
    _, q, r, final = lax.while_loop(
        lambda s: (s[0] < _MOST_PASSES) & first.sound & s[3].sound & ~s[3].last,
        advance,
        (1 + at_once.astype(int), q, jnp.where(at_once, first.r, identity), examine(q)),
    )
    one = jnp.ones_like(jax.eval_shape(normalize, a.local)[1])

    def by_reflectors(flat: jax.Array) -> tsqr.TallFactors:
        found = tsqr.factor(a.with_local(materialized(flat).reshape(q.shape)), normalize)
        return found._replace(q=found.q.ravel())

    def go_on(state: tuple[jax.Array, tsqr.TallFactors]) -> tuple[jax.Array, tsqr.TallFactors]:
        more = by_reflectors(state[1].q)
        whole = jnp.where(first.sound, jnp.triu(dot(more.r * more.scale, r)), more.r)
        scale = jnp.where(first.sound, one, more.scale)
        return jnp.bool_(False), more._replace(r=whole, scale=scale)

    # Matrices pass flat, or XLA would transpose them for LAPACK ahead of the branch, needed or not.
    failed = ~(first.sound & final.sound & final.last)
    found = tsqr.TallFactors(q.ravel(), final.inverse, jnp.triu(dot(final.r, r)), one)
    if only_r:
        r, scale = lax.cond(
            failed, lambda x: by_reflectors(x)[2:], lambda _: found[2:], a.local.ravel()
        )
        return found._replace(q=q, r=r, scale=scale)
    # A loop of one turn at most, since its result can take Q's buffer and a branch's cannot.
    _, found = lax.while_loop(lambda state: state[0], go_on, (failed, found))
    return found._replace(q=found.q.reshape(q.shape))
