"""The scales of a matrix's rows and columns. Reflectors keep small ones best if those come last."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import read_first
from .._jax.fusion import largest, reduce_at_once, slice_in_dim, take, update_in_dim
from .._kernels import scaling
from .._layout import Matrix

LEVEL_BITS = 3  # Rows or columns whose sizes are within this many bits may count as alike.
_STRIP = 32  # columns


def levels(a: Matrix) -> tuple[jax.Array, jax.Array]:
    """How far each row and each column lies below the largest, in steps of `LEVEL_BITS`.

    Those that are zero have the level -1. All ranks get the same.
    """
    size, lines = scaling.magnitudes(a.local), a.lines()
    mine = (line.spread(largest(size, 1 - side))[: line.size] for side, line in enumerate(lines))
    sizes, m = a.grid.max(jnp.concatenate(list(mine))), a.shape[0]
    bits = jnp.frexp(largest(sizes, 0))[1] - jnp.frexp(sizes)[1]
    found = jnp.where(sizes > 0, lax.div(bits, jnp.int32(LEVEL_BITS)), -1)
    return found[:m], found[m:]


def _dense(a: Matrix) -> jax.Array:
    """A matrix with as many zeros as a Hessenberg one, roughly, is not: its order matters more."""
    # By rows first: a running count in single precision would stop at 2^24.
    counts, _ = reduce_at_once((1,), *[(lax.add, (a.local != 0).astype(jnp.int32), 0)] * 2)
    filled, _ = reduce_at_once((0,), *[(lax.add, counts.astype(jnp.float32), 0)] * 2)
    return a.grid.sum(filled) > float(a.shape[0] * a.shape[1]) * 2 / 3


def descending(a: Matrix) -> jax.Array:
    """For a square matrix, an order of its rows and one of its columns: largest first, if dense."""
    keys = jnp.stack(levels(a)).astype(jnp.uint32)  # which puts zeros last
    return jnp.argsort(keys * _dense(a), dtype=jnp.int32)


def rising_rows(a: Matrix) -> tuple[jax.Array, jax.Array]:
    """Whether a dense matrix has a row about 1 / sqrt(eps) times an earlier one; and their order.

    Such a row keeps its rounding errors until it leads a reflector. A block of reflectors spreads
    those over smaller rows, which single reflectors would have left accurate.
    """
    found = levels(a)[0]
    rise = jnp.where(found < 0, 0, lax.cummax(found) - found).max()
    steep = 2 * LEVEL_BITS * (rise + 1) > jnp.finfo(a.stored.dtype).nmant
    rising = lax.cond(steep, lambda: _dense(a), lambda: False)  # The count holds half a shard.
    return rising, jnp.argsort(found.astype(jnp.uint32), dtype=jnp.int32)


def reordered(a: Matrix, order: jax.Array, needed: jax.Array) -> Matrix:
    """Rows order[0], order[1], ... of a block-cyclic matrix if `needed`, in its own buffer."""
    rows, length = a.lines()[0], a.local.shape[1]
    width = math.gcd(length, _STRIP)

    def step(k: jax.Array, x: jax.Array) -> jax.Array:
        whole = a.grid.sum_down(rows.spread(slice_in_dim(x, k * width, width, axis=1)))
        x, strip = read_first(x, rows.pick(take(whole, order)))
        return update_in_dim(x, strip, k * width, 1)

    strips = needed.astype(jnp.int32) * (length // width)
    return a.with_local(lax.fori_loop(jnp.int32(0), strips, step, a.local))


def row_sizes(x: jax.Array, axis: int = 0) -> tuple[jax.Array, jax.Array]:
    """The sizes of one rank's rows, and whether its only zeros are whole rows and columns.

    A reflector's first row takes on the rounding errors of the largest, so the large rows should
    lead. But with a zero in the reflector's column, a large row would spoil the small ones.
    """
    size = scaling.magnitudes(x)
    filled = jnp.expand_dims(largest(size, axis) > 0, axis)
    sizes, least = reduce_at_once(
        (1 - axis,), (lax.max, size, 0), (lax.min, jnp.where(filled, size, 1), 1)
    )
    return sizes, largest(jnp.where(least == 0, sizes, 0), 0) == 0


def inverse(order: jax.Array) -> jax.Array:
    return jnp.argsort(order, dtype=jnp.int32)
