"""When a faster method pays, and fits in memory."""

import math

import numpy as np

from .._algorithms.residuals import ONE_PASS_COLUMNS
from .._layout import Axis
from .._options import Options
from .types import Placement, Problem, Shape

FASTEST = "its method is the fastest, even on one device"
NO_COPY = "it makes no copy of the matrix"
ON_DEVICE = "the local engine would leave it to the host"
LARGE_ORDER = 4096  # from which a copy, or a slower inverse, matters
# From this order, Cholesky in tiles beats cuSOLVER's; and from the second with Hopper's kernels.
_TILED_ORDER, _HOPPER_TILED_ORDER = 16384, 6144
# From this order on, a low-precision factor and refinement beat Cholesky; from 1.5 times it, LU.
# A GPU's complex matrices begin at two thirds of that.
REFINED_ORDERS = {"cpu": 8192, "cuda": 12288}
# A GPU's direct method is so fast that at those orders a lost try costs more than a won one saves.
_CAUTION = 2  # times the order for Cholesky, from which `auto` takes the risk
_TILED_QR_ORDER = 512  # from which QR in tiles beats cuSOLVER's; twice that if complex and squat
_SUBSTITUTION_ORDER = 512  # from which Hopper's kernels are measured to beat cuBLAS
_WIDENED_ORDER = 2048  # Below it, double precision costs a single-precision iteration no time.
_FUSED_ORDER = 2048  # from which a product of split factors beats a native one
_COLUMNS_TO_ORDER = 128  # for at most one right-hand side to this many rows
# The same where a GPU's residual takes several passes; and if the rough factor is there already.
_GPU_COLUMNS_TO_ORDER, _GPU_REUSE_COLUMNS_TO_ORDER = 1024, 256
_REFINEMENT_SHARDS = 2.5  # the matrix, one buffer for either method's factors, and panels
PARTIAL_FRACTION_ORDERS = range(128, 2049)
_PARTIAL_FRACTION_SHARDS = 40  # three times what it holds
CHOLESKY_QR_ENTRIES, CHOLESKY_QR_ASPECT = 1 << 21, 8  # from which CholeskyQR pays
_CHOLESKY_QR_COLUMNS = {"float32": 512, "complex64": 128, "float64": 768, "complex128": 512}
_PANEL_ROWS = 32768  # that a GPU factors on the chip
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


def fused(problem: Problem) -> bool:
    """Whether its large products run on tensor cores."""
    single = np.finfo(problem.dtype).bits == 32
    return single and problem.machine.hopper and problem.options.precision != "native"


def fused_product_pays(problem: Problem) -> bool:
    """For whole matrices. Its workspace is up to one and a half times its factors."""
    return fused(problem) and min(map(min, problem.matrices)) >= _FUSED_ORDER


def tiles_pay(problem: Problem) -> bool:
    """For a Cholesky factorization on one device."""
    own_tiles = problem.machine.hopper and problem.dtype.kind == "f"
    least = _HOPPER_TILED_ORDER if fused(problem) or own_tiles else _TILED_ORDER
    return problem.machine.platform == "cuda" and problem.operands[0][0] >= least


def tiled_cholesky_pays(problem: Problem) -> bool:
    return tiles_pay(problem) and fits(problem, 3)


def own_substitution_pays(problem: Problem) -> bool:
    """cuBLAS has a routine for a batch."""
    single = all(size == 1 for size in problem.batch)
    return single and problem.machine.hopper and problem.operands[0][0] >= _SUBSTITUTION_ORDER


def tiled_qr_pays(problem: Problem) -> bool:
    batched = any(size != 1 for size in problem.batch)
    m, n = problem.operands[0]
    least = _TILED_QR_ORDER * (2 if problem.dtype.kind == "c" and not batched and m < 4 * n else 1)
    large = problem.machine.platform == "cuda" and min(m, n) >= least
    # In double precision it gains little on cuSOLVER's, and may have over twice the error. But
    # jaxlib takes a batch to a far slower routine.
    gains = fused(problem) or batched
    return large and gains and problem.machine.hopper and fits(problem, 5)


def too_wide_for_cholesky_qr(problem: Problem) -> bool:
    """For `qr` on a GPU, where it is then slower than reflectors, or has twice their error."""
    wide = problem.operands[0][1] > _CHOLESKY_QR_COLUMNS[problem.dtype.name]
    return wide and problem.machine.platform == "cuda" and problem.options.precision == "auto"


def tiled_tall_qr_pays(placement: Placement) -> bool:
    """Whether it beats the methods for a skinny matrix, too."""
    problem = placement.problem
    best = problem.operands[0][0] <= _PANEL_ROWS or too_wide_for_cholesky_qr(problem)
    return placement.alone and best and fused(problem) and tiled_qr_pays(problem)


def widening_pays(problem: Problem) -> bool:
    return fused(problem) and min(problem.largest) < _WIDENED_ORDER


def copy_matters(problem: Problem) -> bool:
    """On a GPU, to work in place takes time that only a larger matrix can spare."""
    return min(problem.largest) >= LARGE_ORDER * (4 if problem.machine.platform == "cuda" else 1)


def _few_columns(b: Shape) -> bool:
    """For refinement, whose residuals grow with them."""
    return b[1] <= max(1, b[0] // _COLUMNS_TO_ORDER)


def may_refine(b: Shape, options: Options) -> bool:
    """As far as can be told before the devices are known."""
    if options.precision == "native" or not all(isinstance(size, int) for size in b):
        return False
    return b[0] >= min(REFINED_ORDERS.values()) and b[1] > 0 and _few_columns(b)


def _refined_order(problem: Problem) -> float:
    gpu_complex = problem.machine.platform == "cuda" and problem.dtype.kind == "c"
    return REFINED_ORDERS[problem.machine.platform] * (2 / 3 if gpu_complex else 1)


def _wide(problem: Problem) -> bool:
    """Whether a GPU's residual, with refinement's random column, takes several passes."""
    return problem.machine.platform == "cuda" and problem.operands[1][1] + 1 > ONE_PASS_COLUMNS


def iteration_pays(problem: Problem, rows_to_column: int = _GPU_REUSE_COLUMNS_TO_ORDER) -> bool:
    """Whether to iterate with a rough factor costs less than the direct method."""
    n, columns = problem.operands[1]
    if _wide(problem):
        return np.finfo(problem.dtype).bits == 64 and n >= rows_to_column * columns
    return _few_columns((n, columns))


def _refinement_pays(problem: Problem, *, positive: bool, derivative: bool) -> bool:
    n, on_gpu, wide = problem.operands[1][0], problem.machine.platform == "cuda", _wide(problem)
    if np.finfo(problem.dtype).bits == 32 and not on_gpu:
        return False
    if not iteration_pays(problem, _GPU_COLUMNS_TO_ORDER):
        return False
    cautious = wide or (on_gpu and problem.options.precision == "auto")
    least = _refined_order(problem) * (_CAUTION if cautious else 1 if positive else 1.5)
    # A derivative iterates twice.
    return n >= least * (4 / 3) ** (derivative * (1 + wide))


def split_terms(problem: Problem, *, positive: bool) -> int:
    """The terms of the split product with which a solve first tries refinement, or 0 for none.

    LU magnifies rounding too much for one term, and a CPU has no use for fewer than three.
    """
    # Residuals need the matrix, which the direct method would otherwise overwrite.
    if not (problem.machine.native and _allowed(problem, needs_more_memory=not problem.kept)):
        return 0
    n = problem.operands[1][0]
    # For a derivative it leaves its factor, and room for the direct method's.
    factors = problem.results.count((n, n))
    pays = _refinement_pays(problem, positive=positive, derivative=factors > 0)
    if not (pays and fits(problem, _REFINEMENT_SHARDS + factors)):
        return 0
    if not positive or problem.machine.platform == "cpu":
        return 3
    # At the least orders, fewer steps in double precision are worth a slower factorization.
    double = np.finfo(problem.dtype).bits == 64
    return 3 if double and n < 4 / 3 * _refined_order(problem) else 1


def partial_fractions_pay(placement: Placement) -> bool:
    """For inverse roots of whole single-precision matrices, where double precision is as fast."""
    problem = placement.problem
    able = placement.engine == "local" and problem.machine.hopper
    static = all(isinstance(size, int) and size > 0 for size in problem.batch)
    return able and static and fits(problem, _PARTIAL_FRACTION_SHARDS)


def skinny(placement: Placement, shape: Shape) -> bool:
    """Whether it comes in blocks of whole rows, each no smaller than a stack of triangles."""
    (m, n), grid = shape, placement.grid
    stack = 1 if n <= _SMALL_STACK else max(grid.rows, grid.cols)
    in_rows = placement.layout(shape).rows == Axis.contiguous(m, grid.size)
    return in_rows and m >= max(4, grid.size * stack) * n


def cholesky_qr_pays(problem: Problem, ranks: int = 1) -> bool:
    m, n = problem.operands[0]
    tall = m >= CHOLESKY_QR_ASPECT * n and problem.largest == (m, n)
    pays = tall and m * n >= CHOLESKY_QR_ENTRIES
    # Its first product needs a second buffer, which Q or a kept matrix calls for in any case.
    room = (m, n) in problem.results or problem.kept
    slender = n <= _SMALL_TRIANGLE or m >= _SLENDER * n * ranks
    allowed = _allowed(problem, needs_more_memory=not (slender and room))
    return pays and allowed and fits(problem, _CHOLESKY_QR_SHARDS)
