"""Estimates the bytes that native code takes on each device, beyond XLA's buffers.

The plugin's own kernels are sized as in xla_ext/, and LAPACK's as it documents. NVIDIA documents no
sizes: cuSOLVER's are measured in float32 at one order each, but for its `geev`. That one
and cuSOLVERMp's are assumptions.
"""

import math

import numpy as np

from .._layout import ceil_div
from . import methods
from .planner import Plan, Step
from .types import Placement, Shape

# A split factor has three 16-bit numbers for each real one. See xla_ext/cuda/fused_product.cc.
_SPLIT_BYTES, _FUSED_DEPTH, _FUSED_ENTRIES = 6, 4096, 1 << 26
# See xla_ext/common/divide_and_conquer.cc. Each level of merges takes bytes for each row.
_SHORTEST_STRIP, _STRIP, _LARGEST_BLOCK, _LEVEL_BYTES, _LEAF = 128, 1024, 512, 96, 25
_MP_PANELS, _MP_SYEVD_SHARDS = 2, 3
_LARGEST_BOARD = 3072  # See xla_ext/cuda/cholesky.cuh.


def of_library(routine: str, shape: Shape, dtype: np.dtype, platform: str, *, vectors: bool) -> int:
    """For LAPACK or cuSOLVER on a whole matrix, by the name of JAX's primitive."""
    m, n = shape[-2:]
    k = min(m, n)
    entries = {
        "cpu": {"eigh": 2 * n * n, "svd": 4 * k * k * vectors, "eig": (1 + vectors) * n * n},
        "cuda": {
            "eigh": 6 * n * n,
            "svd": m * n + 3 * k * k * vectors,
            "lu": m * n,
            "eig": 4 * n * n,
        },
    }
    return entries.get(platform, {}).get(routine, 0) * dtype.itemsize


def _split_factors(rows: int, cols: int, depth: int, dtype: np.dtype, most: float) -> int:
    reals = 2 if dtype.kind == "c" else 1  # A complex number is 2x2 on the left, 2x1 on the right.
    left, right = reals * rows * reals * depth, cols * reals * depth
    return int(_SPLIT_BYTES * (min(left, most) + min(right, most)))


def _of_whole_matrices(step: Step, placement: Placement) -> int:
    problem = placement.problem
    shape, platform = problem.operands[0], problem.machine.platform
    routine = {"heevx": "eigh", "gesvd": "svd", "getrf": "lu", "geev": "eig"}.get(step.name, "")
    if step.method.endswith(("on the host", "in one piece")):  # the operands, and one in transit
        entries = sum(map(math.prod, problem.operands)) + 2 * math.prod(shape)
        return entries * problem.dtype.itemsize * (platform == "cpu")
    if platform == "cpu" and step.method == "hegvx":  # by syevr
        return 0
    # A distributed algorithm gives the library only the triangle of a tall matrix.
    shape = shape if placement.engine == "local" else (min(shape),) * 2
    return of_library(routine, shape, problem.dtype, platform, vectors=bool(problem.results))


def _of_product(step: Step, placement: Placement) -> int:
    """For one in which each rank multiplies its parts at once."""
    problem, ranks = placement.problem, placement.grid.size
    m, n = problem.results[0]
    k = math.prod(problem.operands[0]) // m
    parts = {
        "on tensor cores": (m, n, k),
        "B replicated": (m // ranks, n, k),
        "A replicated": (m, n // ranks, k),
        "C replicated": (m, n, k // ranks),
    }
    m, n, k = parts.get(step.method, (0, 0, 0))
    fused = methods.fused(problem)
    return fused * _split_factors(m, n, min(k, _FUSED_DEPTH), problem.dtype, _FUSED_ENTRIES)


def _of_tiles(step: Step, placement: Placement) -> int:
    problem, grid, block = placement.problem, placement.grid, placement.block
    dtype, (rows, cols) = problem.dtype, grid.cyclic(problem.largest, block).local_shape
    if step.provider == "cusolvermp":
        entries = _MP_PANELS * block * (rows + cols)
        return dtype.itemsize * (entries + _MP_SYEVD_SHARDS * rows * cols * (step.name == "heevx"))
    if step.method == "refinement first" and problem.machine.platform == "cuda":
        return _split_factors(rows, cols, block, dtype, math.inf)
    taken, n = 0, min(problem.largest)
    if step.method.endswith("bulge chasing, divide and conquer"):
        quarter = ceil_div(min(map(min, problem.results)), grid.size) // 4
        strip = min(max(quarter, _SHORTEST_STRIP), _STRIP, n)
        reals = strip // 2 + min(quarter, _LARGEST_BLOCK) + _LEAF
        taken = n * (reals * np.finfo(dtype).bits // 8 + _LEVEL_BYTES * (n // _LEAF).bit_length())
    moves = step.name in ("layout", "laswp", "tran", "gemr2d")
    if methods.fused(problem) and not moves and "replicated" not in step.method:
        taken += _split_factors(rows, cols, min(block, _FUSED_DEPTH), dtype, _FUSED_ENTRIES)
    return taken


def _of_cholesky(step: Step, placement: Placement) -> int:
    """A triangle of doubles, as large as the tile."""
    problem = placement.problem
    order = problem.operands[0][0] if placement.engine == "local" else placement.block
    own = problem.machine.hopper and problem.dtype.kind == "f" and order <= _LARGEST_BOARD
    return 4 * order**2 * (own and step.name in ("potrf", "posv"))


def of_plan(plan: Plan) -> int:
    """Each step gives its workspace back before the next."""

    def of(step: Step) -> int:
        if step.name == "gemm" and step.method != "SUMMA":
            return _of_product(step, plan.placement)
        whole = plan.placement.engine == "local" or step.provider == "jaxlib"
        taken = (_of_whole_matrices if whole else _of_tiles)(step, plan.placement)
        return max(taken, _of_cholesky(step, plan.placement))

    return max(map(of, plan.steps), default=0)
