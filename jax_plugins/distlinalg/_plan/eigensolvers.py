"""When the two-stage eigensolver pays on one device, and the shape of its work."""

from .._kernels.eigensolver import WIDEST_BANDS
from .._layout import ceil_div
from . import methods
from .types import Placement, Problem

_TWO_STAGE_ORDER = 4096  # from which it beats cuSOLVER's syevd
_COMPLEX_VECTORS_ORDER = 5120  # the same for most eigenvectors of a complex matrix
_SHARDS = 5
_LARGEST_TILES = {"cpu": 256, "cuda": 512}
_TILES_PER_RANK = 8  # in each direction
_ROWS_PER_SHARD = {"eigh": 4, "svd": 6}  # A whole tile row is this part of a shard.


def two_stages_pay(problem: Problem, n: int, eigenvectors: int = 0) -> bool:
    costly = problem.dtype.kind == "c" and 2 * eigenvectors > n
    least = _COMPLEX_VECTORS_ORDER if costly else _TWO_STAGE_ORDER
    large = problem.machine.platform == "cuda" and n >= least
    return large and methods.fits(problem, _SHARDS)


def tiles_and_band(placement: Placement, n: int, routine: str) -> tuple[int, int]:
    """The order of the tiles, and the band's width, which divides it."""
    grid, problem = placement.grid, placement.problem
    longest, platform = max(grid.rows, grid.cols), problem.machine.platform
    most = placement.block
    if problem.options.block_size == "auto":
        most = n // max(_TILES_PER_RANK * longest, _ROWS_PER_SHARD[routine] * grid.size)
        most = min(
            max(most, min(placement.block, WIDEST_BANDS[platform])), _LARGEST_TILES[platform]
        )
    width = min(most, n, WIDEST_BANDS[platform])
    # The least padding, which is up to a whole round of tiles.
    count = min(most, n) // width
    sizes = (width * i for i in range(count, count // 2, -1))
    return min(sizes, key=lambda size: ceil_div(n, size * longest) * size - size // 4), width
