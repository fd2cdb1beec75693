"""Index tables that take one dimension of a matrix from one Axis to another."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from .distribution import Axis, Layout, ceil_div

_CACHE_LINE = 16  # entries
_LONGEST_LITERAL = 512


@dataclasses.dataclass(frozen=True)
class IndexMap:
    """The move, in rounds. Round c fills the target's local runs c, c + rounds, and so on.

    Such a comb, unlike a contiguous stretch, draws evenly on all sources, so that the messages of
    a round have about one size. The receiver stores it with one strided write.

    Owners fall into circles that have nothing for each other. Messages go within a circle only.
    """

    unit: int  # neighbours stay together in groups of this many, which is what the tables count
    run: int
    sources: np.ndarray  # [circle, member]: the owner
    targets: np.ndarray
    send: np.ndarray  # [round, source, target member, slot]: the source's local index
    take: np.ndarray  # [round, target, entry]: source member * slots + slot, or -1 for padding


def _circles(trades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits the rows and columns of this table into as many equal, independent sets as it has."""
    patterns, circle = np.unique(trades, axis=0, return_inverse=True)
    sizes = np.bincount(circle), patterns.sum(1)
    if (patterns.sum(0) != 1).any() or any(np.ptp(size) for size in sizes):
        return np.arange(trades.shape[0])[None], np.arange(trades.shape[1])[None]
    members = np.argsort(circle, kind="stable"), np.nonzero(patterns)[1]
    return members[0].reshape(len(patterns), -1), members[1].reshape(len(patterns), -1)


def index_map(source: Axis, target: Axis, rounds: int = 1, shift: int = 0) -> IndexMap:
    """The target's index i is the source's i + shift, or padding if there is none."""
    height = target.local_size
    run = math.gcd(height // rounds, _CACHE_LINE) if height % rounds == 0 else _CACHE_LINE
    # Runs of rows that are dealt singly would each reach so far that a round had few sources.
    run = height if rounds == 1 else 1 if target.block == 1 else run
    index = np.arange(max(shift, 0), min(source.size, target.size + shift))
    sender, origin = source.owner(index), source.local(index)
    receiver, place = target.owner(index - shift), target.local(index - shift)

    steps = np.diff([sender, receiver, origin, place], prepend=-2) - [[0], [0], [1], [1]]
    starts = np.flatnonzero(steps.any(0))
    edges = [run, source.local_size, height, len(index)], starts, origin[starts], place[starts]
    unit = int(np.gcd.reduce(np.concatenate(edges)))
    sender, receiver = sender[::unit], receiver[::unit]
    origin, place, run = origin[::unit] // unit, place[::unit] // unit, run // unit

    trades = np.zeros((source.parts, target.parts), bool)
    trades[sender, receiver] = True
    sources, targets = _circles(trades)
    from_member = np.argsort(sources, axis=None)[sender] % sources.shape[1]
    to_member = np.argsort(targets, axis=None)[receiver] % targets.shape[1]

    turn, entry = place // run % rounds, place // (run * rounds) * run + place % run
    message = (turn * source.parts + sender) * target.parts + receiver
    lengths = np.bincount(message)
    slot = np.empty_like(place)
    slot[np.lexsort((place, message))] = np.arange(len(place))
    slot -= (np.cumsum(lengths) - lengths)[message]
    slots = lengths.max()

    send = np.full((rounds, source.parts, targets.shape[1], slots), -1, np.int32)
    send[turn, sender, to_member, slot] = origin
    # A slot that nobody reads repeats another source's, which keeps the table regular.
    send = np.where(send < 0, send.max(1, keepdims=True, initial=0), send)
    entries = ceil_div(height // unit, run * rounds) * run
    take = np.full((rounds, target.parts, entries), -1, np.int32)
    take[turn, receiver, entry] = from_member * slots + slot
    return IndexMap(unit, run, sources, targets, send, take)


def packed_index(layout: Layout, shards: Layout, size: int) -> tuple[jax.Array, jax.Array]:
    """The index of a square matrix in an array whose `shards` begin with the ranks' parts."""
    (height, width), i = shards.local_shape, jnp.arange(size)
    owners = layout.rows.owner(i)[:, None], layout.cols.owner(i)
    shard = jnp.asarray(np.argsort(shards.table, axis=None)[layout.table])[owners]
    entry = layout.rows.local(i)[:, None] * layout.local_shape[1] + layout.cols.local(i)
    (p, q), (row, col) = divmod(shard, shards.cols.parts), divmod(entry, width)
    return p * height + row, q * width + col


def as_constant(table: np.ndarray) -> jax.Array:
    """Where it can be, as the outer sum of two short tables, so that no program grows with n."""
    flat = table.ravel()
    for width in range(math.isqrt(len(flat)), 1, -1) if len(flat) > _LONGEST_LITERAL else ():
        coarse, fine = flat[::width], flat[:width] - flat[0]
        if len(flat) % width == 0 and np.array_equal((coarse[:, None] + fine).ravel(), flat):
            return (as_constant(coarse)[:, None] + as_constant(fine)).reshape(table.shape)
    return jnp.asarray(table)
