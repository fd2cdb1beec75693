"""Permutes a matrix toward triangular form, so that the eigenvalues which lie bare stay exact.

As in LAPACK's `gebal`, a row with nothing beside its diagonal goes to the bottom, and such a column
to the front. Each takes one collective, so a dense matrix costs one pass.
"""

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import first, item, largest, last, loop, take, total
from .._jax.phases import phase
from .._kernels.scaling import magnitudes
from .._layout import ceil_div
from .rows import Rows

_GRADE = 12  # powers of 2 in the product of the two


def grades(rows: jax.Array, cols: jax.Array, diagonal: jax.Array, below: jax.Array) -> jax.Array:
    """From the largest entries beside each diagonal one, how many large steps it lies below all.

    Reflectors lose the small rows of a graded matrix if they come first, and balancing then
    magnifies that loss in the eigenvectors. With nothing `below` the subdiagonal there are none.
    A diagonal entry counts only if it stands out alone. Reflectors would mix several such rows with
    the small ones in any order, and sorting would only break up a band.
    """
    sizes = jnp.log2(rows) + jnp.log2(cols)
    whole = jnp.maximum(sizes, 2 * jnp.log2(diagonal))
    leads = whole > largest(whole, -1)[..., None] - _GRADE
    sizes = jnp.where(leads & (total(leads.astype(jnp.int32), -1) == 1)[..., None], whole, sizes)
    steps = jnp.nan_to_num(jnp.floor((sizes.max(-1, keepdims=True) - sizes) / _GRADE))
    return jnp.where(below[..., None] > 0, steps, 0)


def _places(a: Rows) -> jax.Array:
    """Numbers that sort the rows into their new order."""
    n, array, mine = a.shape[0], a.array, a.line.indices()
    index = jnp.arange(a.height, dtype=jnp.int32)
    filled = ((array != 0) & (mine[:, None] != index)).astype(jnp.int32)
    counts = a.grid.sum(jnp.stack([a.line.spread(total(filled, 1)), total(filled, 0)]))

    def bare(counts: jax.Array, places: jax.Array) -> jax.Array:
        return (counts == 0) & (places == 0)

    def remove(
        state: tuple[jax.Array, jax.Array, jax.Array],
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        counts, places, left = state
        rows, cols = bare(counts, places)
        last_row = last(rows)
        k = jnp.where(last_row >= 0, last_row, first(cols))
        row = jnp.where(a.line.owns(k), item(array, a.line.local(k)), 0)
        lines = jnp.stack([a.line.spread(item(array, k, axis=1)), row]) != 0
        places = jnp.where(index == k, jnp.where(last_row >= 0, left, -left), places)
        return counts - a.grid.sum(lines.astype(counts.dtype)), places, left - 1

    start = counts, jnp.where(index < n, 0, n + 1).astype(jnp.int32), jnp.int32(n)
    return lax.while_loop(
        lambda state: last(jnp.logical_or(*bare(*state[:2]))) >= 0, remove, start
    )[1]


@phase("isolate")
def permute(a: Rows, window: int, *, by_size: bool) -> jax.Array:
    """Overwrites A by P^T A P. Returns the row of each column's one in P.

    The rows that stay in the middle keep their order, or go `by_size`.
    """
    keys = [_places(a)]
    if by_size:
        sizes = jnp.where(a.matrix().offsets() == 0, 0, magnitudes(a.array))
        rows, cols = a.whole_rows(largest(sizes, 1)), a.grid.max(largest(sizes, 0))
        below = largest(jnp.where(a.matrix().offsets() < -1, sizes, 0), 0, 1)
        keys.append(grades(rows, cols, magnitudes(a.band(0)[:, 0]), a.grid.max(below)))
    order = lax.sort((*keys, jnp.arange(a.height, dtype=jnp.int32)), num_keys=len(keys))[-1]
    source, line = a.array, a.line

    def fetch(turn: jax.Array, result: jax.Array) -> jax.Array:
        start = jnp.minimum(turn * window, a.height - window)
        wanted = lax.dynamic_slice_in_dim(order, start, window)
        mine = (line.owner(wanted) == line.me)[:, None]
        run = a.grid.broadcast(take(source, line.local(wanted)), mine)
        rows = take(a.share(run, start), order, 1)
        return lax.dynamic_update_slice_in_dim(result, rows, a.first(start), 0)

    moves = last(order != jnp.arange(len(order))) >= 0
    steps = range(ceil_div(a.height, window))
    a.array = lax.cond(moves, lambda: loop(steps, fetch, source), lambda: source)
    return order
