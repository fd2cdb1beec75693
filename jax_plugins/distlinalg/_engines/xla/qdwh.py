"""The unitary polar factor, by the QR-based dynamically weighted Halley iteration (QDWH).

X <- X (a + b X^H X) (1 + c X^H X)^-1 takes every singular value in [l, 1] to 1 in about six steps.
It is made of QR, Cholesky and products alone, so it runs on either distributed engine's routines.
"""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._layout import Index, Matrix
from . import householder, product
from .tiled import pad_diagonal

if TYPE_CHECKING:
    from . import XlaEngine

# The condition number of 1 + c X^H X, below which a Cholesky step is as accurate as a QR step.
_CHOLESKY_LIMIT = 200
_MOST_STEPS = 30
_MOST_PASSES = 4


def schedule(low: float, eps: float) -> np.ndarray:
    """The weights (a, b, c) of each step, for singular values from `low` to 1."""
    weights = []
    while 1 - low > 4 * eps:
        d = (4 * (1 - low**2) / low**4) ** (1 / 3)
        root = math.sqrt(1 + d)
        a = root + math.sqrt(8 - 4 * d + 8 * (2 - low**2) / (low**2 * root)) / 2
        b = (a - 1) ** 2 / 4
        weights.append((a, b, a + b - 1))
        low *= (a + b * low**2) / (1 + (a + b - 1) * low**2)
    return np.array([*weights, (3, 1, 3)])


def _noise(like: Matrix, seed: Index) -> jax.Array:
    """Numbers in [-1, 1] from a hash of each entry's place."""
    i, j = (line.indices().astype(jnp.uint32) for line in like.lines())
    h = i[:, None] * np.uint32(0x9E3779B1) + j + jnp.uint32(seed) * np.uint32(0x632BE5AB)
    for _ in range(3):
        h = (h ^ (h >> 15)) * np.uint32(0x2C1B3C6D)
    real = jnp.finfo(like.stored.dtype).dtype
    return jnp.where(like.inside(), h.astype(real) / 2.0**31 - 1, 0)


def _mixer(like: Matrix) -> Matrix:
    """A fixed orthogonal matrix that looks random: Hartley's, with shuffled rows and columns."""
    n, real = like.shape[0], jnp.finfo(like.stored.dtype).dtype
    random = np.random.default_rng(0)
    tables = [random.permutation(n).astype(np.uint32) for _ in range(2)]
    signs = random.choice([-1, 1], n) / math.sqrt(n)
    # Tied to `like`, so that XLA forms it again where it is needed, and does not keep it.
    _, tables = lax.optimization_barrier((like.stored, tables))
    rows, cols = like.lines()
    i, j = rows.pick(tables[0])[:, None], cols.pick(tables[1])
    turns: Index = 0
    for shift in (16, 8, 0):  # i j mod n, within 32 bits
        turns = (turns * 256 + i * (j >> shift & 255)) % n
    cas = math.sqrt(2) * jnp.sin(2 * math.pi * (turns.astype(real) / n + 1 / 8))
    entries = jnp.where(like.inside(), rows.pick(jnp.asarray(signs, real))[:, None] * cas, 0)
    return like.holding(entries.astype(like.stored.dtype))


def unitary_factor(matrix: Matrix, engine: "XlaEngine") -> tuple[Matrix, Index]:
    """For a square block-cyclic matrix with entries up to 1. Also returns whether it converged."""
    n, layout, grid = matrix.shape[0], matrix.layout, matrix.grid
    limits = jnp.finfo(matrix.stored.dtype)
    eps = float(limits.eps)
    weights = schedule(eps / math.sqrt(n), eps)
    qr_steps = int((weights[:, 2] > _CHOLESKY_LIMIT).sum())
    table = jnp.asarray(weights, limits.dtype)

    def squared_norm(x: jax.Array) -> jax.Array:
        return grid.sum((x * x.conj()).real.sum())

    def times_adjoint(x: Matrix, y: Matrix) -> jax.Array:
        return product.summa(x, y.H, layout.rows.block, engine.kernels).local

    def qr_step(step: Index, x: jax.Array) -> jax.Array:
        # [sqrt(c) X; I] = [Q1; Q2] R. Each rank stacks its own parts, padding and all.
        (a, b, c), height = table[step], layout.rows.local_size
        rows = dataclasses.replace(layout.rows, size=height * grid.rows + n)
        both = jnp.concatenate([jnp.sqrt(c) * x, matrix.holding(x).identity().local])
        stack = Matrix(both, dataclasses.replace(layout, rows=rows), grid)
        q = householder.form_q(*engine.geqrf(stack), n, engine.kernels).local
        q1_q2 = times_adjoint(matrix.holding(q[:height]), matrix.holding(q[height:]))
        return b / c * x + (a - b / c) / jnp.sqrt(c) * q1_q2

    def cholesky_step(state: Any) -> Any:
        step, x, _ = state
        a, b, c = table[jnp.minimum(step, len(table) - 1)]
        old = matrix.holding(x)
        z = c * times_adjoint(old, old) + old.identity().local
        u, _ = engine.potrf(pad_diagonal(matrix.holding(z)))
        new = b / c * x + (a - b / c) * engine.potrs(u, old).to(layout).local
        return step + 1, new, squared_norm(new - x)

    def unsettled(state: Any) -> jax.Array:
        # Convergence is cubic, so after a change this small the error is below eps.
        step, _, change = state
        return (step < len(table) - 1) | ((change > eps ** (2 / 3)) & (step < _MOST_STEPS))

    def one_pass(state: Any) -> Any:
        # Singular values that are zero stay so. Rounding-sized noise gives them a direction.
        count, x, _ = state
        x += jnp.where(count > 0, 4 * eps / math.sqrt(n), 0).astype(limits.dtype) * _noise(
            matrix, count
        )
        x = lax.fori_loop(0, qr_steps, qr_step, x)
        _, x, _ = lax.while_loop(unsettled, cholesky_step, (qr_steps, x, limits.dtype.type(0)))
        return count + 1, x, n - squared_norm(x) < 0.5

    # QR without pivoting makes the iteration unstable if leading columns are dependent and later
    # ones are not. So this finds the factor of A Z, whose columns are in general position.
    mixed = product.summa(matrix, _mixer(matrix), layout.rows.block, engine.kernels).local
    norm = jnp.sqrt(squared_norm(mixed))
    start = 0, mixed / jnp.where(norm > 0, norm, 1), False
    _, x, unitary = lax.while_loop(lambda s: ~s[2] & (s[0] < _MOST_PASSES), one_pass, start)
    result = matrix.holding(x)
    return matrix.holding(times_adjoint(result, _mixer(result))), unitary
