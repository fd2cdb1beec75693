"""The LU factors of one panel, by the ranks of its grid column. See panels.py for its form.

A tournament (Grigori, Demmel and Xiang's CALU) finds the pivots in a few small collectives. It
does not bound L as partial pivoting does, so L is checked, and if need be the panel is factored
again with collectives for each column, as in HPL.

Pivots are LAPACK's: in turn, row i changes places with row swaps[i].
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import materialized
from .._jax.fusion import item, loop, reduce_at_once, take, update_in_dim
from .._kernels import Buffer, Window
from .._layout import Index
from .panels import stacked, top_tile
from .residuals import moduli
from .tiled import Tiled

LARGEST_MULTIPLIER = 8

_take = functools.partial(take, axis=-1)


class Moves(NamedTuple):
    """What a tile's interchanges come to, with rows counted from its first."""

    swaps: jax.Array
    risen: jax.Array  # Row risen[i] ends as row i.
    sunk: jax.Array  # Row sunk[i] of the tile ends as row target[i], unless that is negative.
    target: jax.Array

    @classmethod
    def of(cls, swaps: jax.Array) -> Self:
        i = jnp.arange(len(swaps), dtype=jnp.int32)
        same, before = swaps == swaps[:, None], i < i[:, None]
        tests = (swaps == i[:, None]) & before, same & before, same
        giver, earlier, last = reduce_at_once(
            (1,), *((lax.max, jnp.where(test, i, -1), -1) for test in tests)
        )
        # Until its own turn, row i holds what its last giver held until its.
        sunk = _chain_ends(jnp.where(giver < 0, i, giver))
        risen = jnp.where(earlier < 0, swaps, _take(sunk, earlier))
        return cls(swaps, risen, sunk, jnp.where((swaps >= len(i)) & (last == i), swaps, -1))


def _chain_ends(links: jax.Array) -> jax.Array:
    """Follows eight links at once, in a few passes. A GPU's host is slow to drive a loop."""
    for _ in range(0, (len(links) - 1).bit_length(), 3):
        links = functools.reduce(_take, [materialized(links)] * 8)
    return materialized(links)


def places(a: Tiled, k: Index, index: jax.Array, start: int = 0) -> jax.Array:
    """Where my storage from `start` on has rows that are counted from tile k, or else its end."""
    rows, row = a.rows, (k * a.rows.block + index).astype(jnp.uint32)
    mine = (index >= 0) & (rows.owner(row) == jnp.uint32(rows.me))
    return jnp.where(mine, rows.local(row), rows.local_size) - start


def _getrf(a: Tiled, panel: Window) -> jax.Array:
    return (a.kernels.getrf(panel) - 1).clip(0)


def factor(a: Tiled, k: Index, panel: Buffer) -> jax.Array:
    """Overwrites panel k by L and U. Returns its `Moves`, stacked."""
    if a.grid.rows == 1:
        return jnp.stack(Moves.of(_getrf(a, panel[:, a.rows.onward(k).when(a.cols.owns(k))])))
    factors, moves = _by_tournament(a, k, panel)
    # A panel that is all but rank-deficient may have pivots below other rows' rounding errors.
    of_l = a.rows.indices()[panel.origin[1] :] >= (k + 1) * a.rows.block
    size = jnp.where(of_l, abs(factors), 0)
    most, broken = reduce_at_once((0, 1), (lax.max, size, 0), (lax.bitwise_or, size != size, False))
    failed = a.grid.sum_down(jnp.int32((most > LARGEST_MULTIPLIER) | broken)) > 0

    def again(state: tuple[jax.Array, ...]) -> tuple[Any, ...]:
        x, swaps = by_columns(a, k, jnp.where(state[0], panel.array, state[1]))
        return False, x, jnp.stack(Moves.of(swaps))

    # A loop of one turn or none. A branch would copy the factors that it passes on.
    with jax.named_scope("pivot_again"):
        _, panel.array, found = lax.while_loop(
            lambda state: state[0], again, (failed, factors, jnp.stack(moves))
        )
    return found


def _by_tournament(a: Tiled, k: Index, panel: Buffer) -> tuple[jax.Array, Moves]:
    """Each rank enters the rows below the top tile that its own partial pivoting picks.

    The top tile goes straight to the final, where it wins ties. So a triangle keeps its order, and
    no row that stood in for others is spent on a zero pivot.
    """
    rows, kernels, block, start = a.rows, a.kernels, a.rows.block, panel.origin[1]
    everything, below = (x.when(a.cols.owns(k)) for x in (rows.onward(k), rows.after(k)))
    work = Buffer.zeros(panel.array.shape, a.dtype, panel.origin)
    kernels.copy(panel[:, below], work[:, below])
    picked = Moves.of(_getrf(a, work[:, below])).risen + below.start * block
    entrants = jnp.where(below.count > 0, _take(panel.array, picked - start), 0)
    top = top_tile(a, k, panel).array
    final = stacked(a, k, top, entrants)
    winners = _getrf(a, final)
    names = a.grid.gather_down(_take(rows.indices(), picked) - k * block).ravel()
    swaps = jnp.where(winners < block, winners, _take(names, winners - block))
    top, head, swaps = a.grid.sum_down(
        (top, *(jnp.where(rows.owns(k), x, 0) for x in (final.buffer.array[:, :block], swaps)))
    )

    # L(k+1:, k) = (P A)(k+1:, k) U(k, k)^-1. Below a zero pivot, all but zero gives a huge entry.
    moves = Moves.of(swaps)
    kernels.copy(panel[:, everything], work[:, everything])
    place = places(a, k, moves.target, start)
    # As a gather, since XLA:GPU makes a loop of a scatter in complex128.
    source = jnp.full(work.array.shape[1], -1, jnp.int32).at[place].set(moves.sunk, mode="drop")
    work.array = jnp.where(source < 0, work.array, _take(top, source))
    uh = jnp.where(jnp.eye(block, dtype=bool) & (head == 0), jnp.finfo(a.dtype).tiny, head)
    kernels.trsm(Buffer(uh).whole, work[:, below], lower=True)
    kernels.copy(Buffer(head).whole, work[:, rows.at(k)])
    return work.array, moves


def by_columns(a: Tiled, k: Index, panel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Partial pivoting."""
    grid, block, start = a.grid, a.rows.block, a.rows.local_size - panel.shape[1]
    row, col = a.rows.indices()[start:] - k * block, jnp.arange(block, dtype=jnp.int32)[:, None]

    def step(j: Index, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x, swaps = state
        size = moduli(item(x, j))
        size = jnp.where((row == j) | ((row > j) & (size > 0)), size, -1)
        best = lax.argmax(size, 0, jnp.int32)
        sizes, rivals = (grid.gather_down(item(y, best)) for y in (size, row))
        pivot = item(rivals, lax.argmax(sizes, 0, jnp.int32))
        place = places(a, k, jnp.stack([pivot, j]), start)
        pair = grid.sum_down(jnp.where(place < len(row), _take(x, place), 0))
        u = pair[:, :1]
        x = jnp.where(row == j, u, jnp.where(row == pivot, pair[:, 1:], x))
        lower = item(x, j) / jnp.where(item(u, j) == 0, 1, item(u, j))
        x = jnp.where((row > j) & (col >= j), jnp.where(col == j, lower, x - u * lower), x)
        return x, update_in_dim(swaps, pivot[None], j, 0)

    return loop(range(block), step, (panel, col[:, 0]))
