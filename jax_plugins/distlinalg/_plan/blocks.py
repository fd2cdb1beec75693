"""The shape of the grid, the size of the tiles, and the way into them."""

import math

from .._layout import Grid, InPlaceRedistribution, ceil_div, near_square
from .types import SMALL_ORDER, Placement, Problem

_BLOCK_SIZES = {"cpu": 256, "cuda": 2048}  # the tile order that is fastest on each platform
_OTHER_BLOCK_SIZE = 512
_SMALLEST_BLOCK = 32
# Fewer tiles than this to a rank, in each direction, leave ranks idle and make panels large.
_TILES_PER_RANK = 16
_TILES_ALONE = 2  # on a CPU
_ITERATED_BLOCK = 1536  # on one GPU. Larger ones are a little faster, and less accurate.
# A Cholesky factorization's pair of panels takes this fraction of a shard at most. Devices that
# look ahead hold two pairs.
_PANELS_PER_SHARD = 9
_WORKED_PANELS_PER_SHARD = 8  # for LU and QR
# Rows that change places are three times the bytes of a panel of their length, and no look-ahead
# hides them. So a square matrix on up to 8 devices has one grid row.
_INTERCHANGE_COST = 5


def grid_shape(problem: Problem, parts: tuple[int, int]) -> tuple[int, int]:
    """The one with the least traffic, for a matrix that comes in these parts."""
    size, (m, n) = math.prod(parts), problem.largest
    if not problem.traits.interchanges:
        # Each rank receives about n^2 (1/p + 1/q) entries in a factorization.
        return min(parts, near_square(size), key=sum)
    # These heights can be reached in place.
    heights = (p for p in range(1, size + 1) if size % p == 0 and 0 in (p % parts[0], parts[0] % p))
    p = min(heights, key=lambda p: m * (size // p - 1) + _INTERCHANGE_COST * n * (p - 1))
    return p, size // p


def block_size(problem: Problem, grid: Grid) -> int:
    platform, traits = problem.machine.platform, problem.traits
    order, longest = min(problem.largest), max(grid.rows, grid.cols)
    wanted = _BLOCK_SIZES.get(platform, _OTHER_BLOCK_SIZE)
    share = _TILES_PER_RANK * longest
    if grid.size == 1:
        share = _TILES_ALONE if platform == "cpu" else 1
    elif traits.panels == "pair":
        share = _PANELS_PER_SHARD * (grid.rows + grid.cols)
    elif traits.panels == "several" and platform != "cpu":  # CPUs wait for each panel.
        share = _WORKED_PANELS_PER_SHARD * (grid.rows + grid.cols - 1)
    wanted = max(_SMALLEST_BLOCK, min(wanted, order // share))
    if traits.panels in ("several", "whole"):
        # What a rank holds of a tile column should be a quarter of a shard at most.
        ranks = grid.size if traits.panels == "whole" else longest
        least = 8 if max(problem.largest) <= 4 * SMALL_ORDER else 1
        if traits.iterates and grid.size == 1 and platform == "cuda":
            if order <= _ITERATED_BLOCK:
                return order
            least = _ITERATED_BLOCK
        wanted = min(wanted, max(least, order // (4 * ranks)))

    # Without padding, a matrix can stay in a donated buffer.
    side, rest = divmod(order, math.lcm(grid.rows, grid.cols))
    sizes = range(wanted, wanted // (8 if traits.overwrites else 2), -1)
    exact = [size for size in sizes if rest == 0 and side % size == 0]
    aligned = [size for size in exact if size % 8 == 0 and 2 * size > exact[0]]
    if aligned or (exact and (traits.overwrites or wanted <= _SMALLEST_BLOCK)):
        return (aligned or exact)[0]
    # Otherwise the least padding, which is up to a whole round of tiles.
    step = 64 if wanted > 1024 else 32 if wanted > 512 else 8 if wanted > _SMALLEST_BLOCK else 1
    sizes = range(wanted // step * step, wanted // 2, -step)
    return min(sizes, key=lambda size: ceil_div(order, size * longest) * size - size // 4)


def panel_width(placement: Placement) -> int:
    """For a product. The panels of one matrix may take the room that a whole stack's would."""
    problem, grid = placement.problem, placement.grid
    count = math.prod(problem.batch) // problem.machine.size(sum(placement.batch_axes, ()))
    share = _TILES_PER_RANK * max(grid.rows, grid.cols)
    return max(placement.block, count * min(problem.largest) // share if count > 1 else 0)


def in_place_redistribution(placement: Placement) -> InPlaceRedistribution | None:
    problem, block, grid = placement.problem, placement.block, placement.grid
    (m, n), blocks = problem.operands[0], placement.layout(problem.operands[0])
    if not problem.traits.enters_in_place or m != n or blocks.replicated or block > n:
        return None
    return InPlaceRedistribution.between(blocks, (grid.rows, grid.cols), block)
