"""Index tables that take one dimension of a matrix from one Axis to another."""

import dataclasses
import math

import numpy as np

from .distribution import Axis, ceil_div

_CACHE_LINE = 16  # entries


@dataclasses.dataclass(frozen=True)
class Route:
    """The move, in rounds. Round c fills the target's local runs c, c + rounds, and so on.

    Such a comb, unlike a contiguous stretch, draws evenly on all sources, so that the messages of
    a round have about one size. The receiver stores it with one strided write.
    """

    run: int
    send: np.ndarray  # [round, source, target, slot]: the source's local index
    take: np.ndarray  # [round, target, entry]: source * slots + slot, or -1 for padding


def route(source: Axis, target: Axis, rounds: int = 1, shift: int = 0) -> Route:
    """The target's index i is the source's i + shift, or padding if there is none."""
    whole = target.local_size % rounds == 0
    run = math.gcd(target.local_size // rounds, _CACHE_LINE) if whole else _CACHE_LINE
    index = np.arange(max(shift, 0), min(source.size, target.size + shift))
    sender = source.owner(index)
    receiver, place = target.owner(index - shift), target.local(index - shift)
    turn, entry = place // run % rounds, place // (run * rounds) * run + place % run

    message = (turn * source.parts + sender) * target.parts + receiver
    lengths = np.bincount(message)
    slot = np.empty_like(index)
    slot[np.argsort(message, kind="stable")] = np.arange(len(index))
    slot -= (np.cumsum(lengths) - lengths)[message]
    slots = lengths.max()

    send = np.zeros((rounds, source.parts, target.parts, slots), np.int32)
    send[turn, sender, receiver, slot] = source.local(index)
    entries = ceil_div(target.local_size, run * rounds) * run
    take = np.full((rounds, target.parts, entries), -1, np.int32)
    take[turn, receiver, entry] = sender * slots + slot
    return Route(run, send, take)
