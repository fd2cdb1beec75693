"""The unitary polar factor, by the dynamically weighted Halley iteration (QDWH).

The weights are Nakatsukasa, Bai and Gygi's. A step takes 10 n^3 / 3 flops, in four sweeps.

A step X <- (1 + c X X^H)^-1 (a + b X X^H) X moves every singular value in (0, 1] towards 1. By
Cholesky it is backward stable for c up to about 100, which multiplies the small ones by 19. Larger
weights would need a QR factorization that costs as much as five such steps and twice the memory.
So that step is repeated until no singular value is small, and then a few more converge. The
last are Newton and Schulz's, X <- X + (1 - X X^H) X / 2, whose products round less than solves do.

The rounding errors of such a step are small in each row and each column, so a graded matrix keeps
its small singular values, however many steps it takes them to grow.

Only a further Cholesky factorization shows that no singular value is small. But a vector z with a
small z^H X shows that one is, and the steps' solves do inverse iteration on such a witness.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.buffers import after
from .._jax.fusion import item, loop, squared_norm
from .._jax.phases import phase
from .._kernels import Kernels, dot
from .._kernels.noise import noise
from .._layout import Index, Matrix
from . import cholesky, product, triangular
from .tiled import hermitian

_SMALL = 0.045  # the lower end of the singular values for which the best c is 100
_SMALL_IF_WIDENED = 1e-4  # Its c of 3e5 spends digits that single precision does not need.
_NOISY_STEP = 2
_ATTEMPTS = 3


def schedule(low: float, eps: float) -> tuple[np.ndarray, int]:
    """For singular values from `low` to 1: the weights (a, b, c) of each of Halley's steps, and how
    many of Newton and Schulz's follow."""
    weights = []
    while 1 - low > eps**0.25 / 2:
        d = (4 * (1 - low**2) / low**4) ** (1 / 3)
        root = math.sqrt(1 + d)
        a = root + math.sqrt(8 - 4 * d + 8 * (2 - low**2) / (low**2 * root)) / 2
        b = (a - 1) ** 2 / 4
        weights.append((a, b, a + b - 1))
        low *= (a + b * low**2) / (1 + (a + b - 1) * low**2)
    gap, count = 1 - low, 0
    while gap > eps / 4:
        gap, count = 1.5 * gap**2, count + 1
    return np.array(weights), count


def _noise(like: Matrix, seed: Index) -> jax.Array:
    rows, cols = (line.indices() for line in like.lines())
    return jnp.where(like.inside(), noise(rows[:, None], cols, seed, like.stored.dtype), 0)


@phase("qdwh")
def unitary_factor(
    matrix: Matrix, grading: Index, kernels: Kernels, *, widened: bool = False
) -> tuple[Matrix, Index]:
    """For a square block-cyclic matrix that is `normalized`. Also returns whether it converged.

    The scales of its rows and columns may account for `grading` bits of its condition number.
    """
    n, grid, limits = matrix.shape[0], matrix.grid, jnp.finfo(matrix.stored.dtype)
    eps = float(np.finfo("float32").eps if widened else limits.eps)
    small = _SMALL_IF_WIDENED if widened else _SMALL
    weights, last_steps = schedule(0.99 * small, eps)
    table = jnp.asarray(weights, limits.dtype)
    # The steps in which noise grows to full size. If that fails, other noise is tried.
    attempt = len(table) + math.ceil(math.log(n * n / eps, weights[0, 0]))
    most = _ATTEMPTS * attempt
    # Noise would drown the small part of a graded matrix, so it waits until that has had time to
    # grow, with as many steps again, up to those for 1 / eps, for the rest of the condition number.
    bits = jnp.int32(grading + jnp.minimum(grading, limits.nmant))
    wait = lax.div(bits, jnp.int32(math.log2(weights[0, 0])))
    # X is held times this norm: divided by it, a small block might underflow.
    square = grid.sum((matrix.local * matrix.local.conj()).real.sum())
    square = jnp.where(square > 0, square, 1)
    norm = jnp.sqrt(square)

    def factor(gram: Matrix, times: Any, plus: Any) -> tuple[Matrix, jax.Array]:
        # The padding's diagonal gets 1, so that all tiles are whole.
        shift = jnp.where(
            gram.lines()[1].indices() < n, after(jnp.asarray(plus, limits.dtype), gram.stored), 1
        )
        shifted = times / square * gram.local + jnp.where(gram.offsets() == 0, shift, 0)
        return cholesky.factor(gram.with_local(shifted), kernels)

    def none_small(x: Matrix) -> jax.Array:
        """Whether X X^H - small^2 is positive definite."""
        return grid.max(factor(product.gram(x, kernels), 1, -(small**2))[1]) == 0

    def image(z: jax.Array, x: jax.Array) -> jax.Array:
        return grid.sum_down(dot(z.conj(), x)) * (1 / norm)

    def step(state: Any) -> Any:
        count, stage, x, z = state
        # Singular values that are zero stay so. Rounding-sized noise gives them a direction.
        noisy = (lax.rem(count, jnp.int32(attempt)) == _NOISY_STEP) & (stage == 0)
        x += jnp.where(noisy, norm * (eps / math.sqrt(n)), 0) * _noise(matrix, count)
        old, (a, b, c) = matrix.with_local(x), item(table, stage)
        u, _ = factor(product.gram(old, kernels), c, 1)
        y = triangular.solve_wide(u, old, kernels, lower=False, adjoint=True, unit=False)
        y = triangular.solve_wide(u, y, kernels, lower=False, adjoint=False, unit=False)
        # (1 + c X X^H)^-1 z = z - c Y X^H z
        z -= c / norm * grid.sum_across(dot(y.local, image(z, x).conj()))
        z *= lax.rsqrt(grid.sum_down(squared_norm(z, 0)))
        # Ranks may round differently, and all must take one branch.
        shown = grid.max(jnp.int32(grid.sum_across(squared_norm(image(z, x), 0)) < small**2)) > 0
        clear = lax.cond((stage == 0) & ~shown, lambda: none_small(old), lambda: stage > 0)
        x, solved = after((x, y.local), clear)
        return count + 1, stage + clear, b / c * x + (a - b / c) * solved, z

    rows = matrix.lines()[0].indices()
    witness = jnp.where(rows < n, noise(rows, jnp.int32(n), 0, limits.dtype), 0)
    start = -wait, jnp.int32(0), matrix.local, witness.astype(matrix.stored.dtype)
    _, stage, x, _ = lax.while_loop(lambda s: (s[0] < most) & (s[1] < len(table)), step, start)

    def last_step(_: Index, x: jax.Array) -> jax.Array:
        old = matrix.with_local(x)
        gram = product.gram(old, kernels)
        excess = hermitian(
            gram.with_local(gram.identity().local - gram.local), "upper", gram.layout
        )
        return x + product.summa(excess, old, old.layout, old.layout.rows.block, kernels).local / 2

    return matrix.with_local(loop(range(last_steps), last_step, x * (1 / norm))), stage == len(
        table
    )


def in_double(matrix: Matrix, grading: Index, kernels: Kernels) -> tuple[Matrix, Index]:
    """The same for a single-precision matrix, in fewer and larger steps."""
    dtype = matrix.stored.dtype
    with jax.enable_x64():
        wide = matrix.with_local(matrix.local.astype(jnp.result_type(dtype, "float64")))
        unitary, converged = unitary_factor(wide, grading, kernels, widened=True)
        return matrix.with_local(unitary.local.astype(dtype)), converged
