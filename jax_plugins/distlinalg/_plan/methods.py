"""When a faster method pays, and fits in memory."""

import math

import numpy as np

from .._layout import Axis
from .types import Placement, Problem, Shape

FASTEST = "its method is the fastest, even on one device"
NO_COPY = "it makes no copy of the matrix"
LARGE_ORDER = 4096  # from which a copy, or a slower inverse, matters
TILED_ORDER = 24576  # from which Cholesky in tiles beats cuSOLVER's
# From this order on, a low-precision factor and refinement beat Cholesky; from 1.5 times it, LU.
REFINED_ORDERS = {"cpu": 8192, "cuda": 12288}
_FUSED_ORDER = 2048  # from which a product of split factors beats a native one
_COLUMNS_TO_ORDER = 128  # for at most one right-hand side to this many rows
_REFINEMENT_SHARDS = 2.5  # the matrix, one buffer for either method's factors, and panels
CHOLESKY_QR_ENTRIES = 1 << 21  # from which CholeskyQR pays
_CHOLESKY_QR_SHARDS = 4  # the matrix, Q twice, and room for the small factors
# It holds some four more n x n matrices than Householder's method. Those are of no concern up to
# this order, or if each device has this many rows to a column.
_SMALL_TRIANGLE, _SLENDER = 1024, 64
_SMALL_STACK = 64  # TSQR stacks a grid row's triangles. Up to this order, that is of no concern.


def fits(problem: Problem, shards: float) -> bool:
    """Whether each device has room for this many times its share of the largest matrices."""
    machine, entries = problem.machine, math.prod(problem.batch) * math.prod(problem.largest)
    devices = math.prod(machine.axes.values())
    return shards * entries * problem.dtype.itemsize <= machine.memory * devices


def _allowed(problem: Problem, *, needs_more_memory: bool) -> bool:
    """`auto` takes no more memory than `native`, since no plan knows what else will be held."""
    precision = problem.options.precision
    return precision == "fast" or (precision == "auto" and not needs_more_memory)


def fused_product_pays(problem: Problem) -> bool:
    """For one product on one GPU. Its workspace is up to one and a half times its factors."""
    single = np.finfo(problem.dtype).bits == 32 and problem.machine.platform == "cuda"
    one = all(n == 1 for n in (*problem.batch, *problem.machine.axes.values()))
    large = min(map(min, problem.matrices)) >= _FUSED_ORDER
    return single and one and large and _allowed(problem, needs_more_memory=False)


def tiled_cholesky_pays(problem: Problem) -> bool:
    large = problem.machine.platform == "cuda" and min(problem.largest) >= TILED_ORDER
    return large and fits(problem, 3)


def split_terms(problem: Problem, *, positive: bool) -> int:
    """The terms of the split product with which a solve first tries refinement, or 0 for none.

    LU magnifies rounding too much for one term, and a CPU has no use for fewer than three.
    """
    # Residuals need the matrix, which the direct method would otherwise overwrite.
    if not (problem.machine.native and _allowed(problem, needs_more_memory=not problem.kept)):
        return 0
    ((n, _), (_, columns)), platform = problem.operands, problem.machine.platform
    least = REFINED_ORDERS[platform] * (1 if positive else 1.5)
    pays = n >= least and columns <= max(1, n // _COLUMNS_TO_ORDER)
    on_cpu, single = platform == "cpu", np.finfo(problem.dtype).bits == 32
    if not pays or (on_cpu and single) or not fits(problem, _REFINEMENT_SHARDS):
        return 0
    return 1 if positive and not on_cpu else 3


def skinny(placement: Placement, shape: Shape) -> bool:
    """Whether it comes in blocks of whole rows, each no smaller than a stack of triangles."""
    (m, n), grid = shape, placement.grid
    stack = 1 if n <= _SMALL_STACK else max(grid.rows, grid.cols)
    in_rows = placement.layout(shape).rows == Axis.contiguous(m, grid.size)
    return in_rows and m >= max(4, grid.size * stack) * n


def cholesky_qr_pays(problem: Problem, ranks: int = 1) -> bool:
    m, n = problem.operands[0]
    pays = m >= 8 * n and m * n >= CHOLESKY_QR_ENTRIES and problem.largest == (m, n)
    # Its first product needs a second buffer, which Q or a kept matrix calls for in any case.
    room = (m, n) in problem.results or problem.kept
    slender = n <= _SMALL_TRIANGLE or m >= _SLENDER * n * ranks
    allowed = _allowed(problem, needs_more_memory=not (slender and room))
    return pays and allowed and fits(problem, _CHOLESKY_QR_SHARDS)
