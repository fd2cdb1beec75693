"""The sizes of the windows and panels in which general matrices are worked on."""

from .._layout import ceil_div
from . import methods
from .types import Placement, Problem

_SMALLEST = 16
# From this order a GPU works in windows. Below it, the host's LAPACK takes the whole matrix.
_WINDOWED_ORDER = 1024
_SHARDS = 12


def windows_pay(problem: Problem) -> bool:
    large = problem.machine.platform == "cuda" and min(problem.largest) >= _WINDOWED_ORDER
    return large and methods.fits(problem, _SHARDS)


def _size(placement: Placement, n: int, wanted: int, parts: int) -> int:
    """So many whole rows, but no more than one of so many `parts` of a shard."""
    ranks, named = placement.grid.size, placement.problem.options.block_size
    size = min(wanted, max(_SMALLEST, n // (parts * ranks))) if isinstance(named, str) else named
    return min(size, n)


def _for_all_ranks(placement: Placement, size: int) -> int:
    return ceil_div(size, placement.grid.size) * placement.grid.size


def panel(placement: Placement, n: int) -> int:
    """For reflectors, which every rank holds whole."""
    return _size(placement, n, 32 if placement.problem.machine.platform == "cpu" else 64, 8)


def tile(placement: Placement, n: int, on_gpu: int = 256) -> int:
    """For substitution. It must have room for a 2x2 block."""
    size = _size(placement, n, 64 if placement.problem.machine.platform == "cpu" else on_gpu, 8)
    return _for_all_ranks(placement, max(size, min(n, 2)))


def qr_window(placement: Placement, n: int) -> int:
    """Half as many shifts go with it, which on CPUs is about LAPACK's number.

    A GPU chases bulges in a window that fits its chip, and waits less for a small one's deflation.
    """
    wanted = 64 if n < 600 else 128 if n < 3000 else 256 if n < 6000 else 512
    if placement.problem.machine.platform == "cuda":
        wanted = min(wanted, 112 if placement.problem.dtype.kind == "c" else 128)
    size = _size(placement, n, wanted, 2)
    return _for_all_ranks(placement, max(size, min(n, 8)))
