"""Solves at the speed of tensor cores, to the backward error of a direct method.

The matrix is equilibrated, rounded to single precision and factored roughly. That factorization
preconditions an iteration in full precision: conjugate gradients, or for a general matrix plain
refinement. The answer counts only if its residual, computed afresh, is small.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._layout import Index, Matrix
from ..._phases import phase
from ..scaling import magnitudes
from . import product
from .rough import Preconditioner

# A try ends once its progress falls behind the rate that would finish in this many steps.
# They cost about as much as the next try would.
_STEPS = 28
# Three passes double the digits. A factorization that ran out of them in this part of its rows,
# where pivots have been falling steadily, would do so again before the end.
_HOPELESS = 1 / 8, 0.45


class _State(NamedTuple):
    count: Index
    x: jax.Array
    r: jax.Array
    direction: jax.Array
    rho: jax.Array
    excess: jax.Array  # the logarithm of how far each column's residual is above its goal
    first_excess: jax.Array


def _power_of_two(x: jax.Array) -> jax.Array:
    """The one within a factor of 2 of 1 / x, or 1 for zero."""
    return jnp.where(x == 0, 1, jnp.frexp(x)[0] / x)


def _largest(a: jax.Array, axis: int) -> jax.Array:
    return magnitudes(a).max(axis)


def _scales(a: Matrix, hermitian: bool) -> tuple[jax.Array, jax.Array]:
    """Powers of 2 for the rows and columns that bring the largest entry of each near 1."""
    if hermitian:
        return (_power_of_two(jnp.sqrt(a.diagonal().real)),) * 2
    (rows, cols), n = a.lines(), a.shape[0]
    left = _power_of_two(a.grid.max(rows.spread(_largest(a.local, 1)))[:n])
    scaled = rows.pick(left)[:, None] * a.local
    return left, _power_of_two(a.grid.max(cols.spread(_largest(scaled, 0)))[:n])


def _norms(x: jax.Array) -> jax.Array:
    return jnp.linalg.norm(x, axis=0)


def _inner(x: jax.Array, y: jax.Array) -> jax.Array:
    return (x.conj() * y).real.sum(0)


@dataclasses.dataclass(frozen=True)
class _System:
    """The equilibrated system, in which errors are measured. b's last column is random."""

    a: Matrix
    left: jax.Array
    right: jax.Array
    b: Matrix
    hermitian: bool

    def times(self, x: jax.Array) -> jax.Array:
        return (
            self.left[:, None]
            * product.apply(self.a, self.b.holding(self.right[:, None] * x)).local
        )

    @phase("iterate")
    def iterate(self, solve: Callable[[Matrix], Matrix], size: jax.Array) -> Any:
        """The solution, and whether it is accurate. `size` is the matrix's typical row norm."""
        b, (n, width) = self.b.local, self.b.shape
        eps, probe = float(jnp.finfo(b.dtype).eps), np.arange(width) == width - 1
        limit = max(4, math.sqrt(n) / 4)  # a product's own rounding is about a third of this

        def roundoff(x: jax.Array) -> jax.Array:
            return eps * (size * _norms(x) + _norms(b))

        def step(s: _State) -> _State:
            z, alpha, rho = solve(self.b.holding(s.r)).local, jnp.ones_like(s.rho), s.rho
            if self.hermitian:
                rho = _inner(s.r, z)
                z += jnp.where(s.rho > 0, rho / s.rho, 0) * s.direction
            az = self.times(z)
            if self.hermitian:
                curvature = _inner(z, az)
                alpha = jnp.where(curvature > 0, rho / curvature, jnp.nan)
            x, r = (jnp.where(s.excess <= 0, y, y + alpha * d) for y, d in ((s.x, z), (s.r, -az)))
            # Were the matrix singular or indefinite, the random column could not get this far.
            goal = jnp.where(probe, 0.01 / n * _norms(b), max(1, limit / 8) * roundoff(x))
            # Every rank must take the same number of steps, however it rounds.
            excess = jnp.log(_norms(r) / goal)
            excess = self.a.grid.max(
                jnp.where(_norms(r) == 0, -1, jnp.nan_to_num(excess, nan=jnp.inf, posinf=jnp.inf))
            )
            first = jnp.where(s.count == 0, excess, s.first_excess)
            return _State(s.count + 1, x, r, z, rho, excess, first)

        def promising(s: _State) -> jax.Array:
            behind = s.excess > (s.first_excess.max() + 3) * (1 - s.count / _STEPS)
            return (s.count == 0) | (
                (s.excess > 0).any() & ~behind.any() & jnp.isfinite(s.excess).all()
            )

        zeros, ones = jnp.zeros_like(b), jnp.ones(width, size.dtype)
        start = _State(0, zeros, b, zeros, 0 * ones, jnp.where(_norms(b) == 0, -ones, ones), ones)
        end = lax.while_loop(promising, step, start)
        # That residual was only updated, and does not show rounding.
        accurate = _norms(b - self.times(end.x)) <= limit * roundoff(end.x)
        return end.x, ((accurate | probe) & (end.excess <= 0)).all()


@phase("refinement")
def solve(
    a: Matrix,
    b: Matrix,
    precondition: Callable[[Matrix, Index], Preconditioner],
    *,
    hermitian: bool,
    passes: int,
) -> tuple[jax.Array, jax.Array]:
    """A^-1 B, for A in blocks and B replicated, and whether that succeeded, alike on every rank.

    precondition(matrix, passes) factors a matrix in blocks. If one pass fails, three are tried.
    """
    (rows, cols), grid, n = a.lines(), a.grid, a.shape[0]
    limits, single = (
        jnp.finfo(a.stored.dtype),
        "complex64" if jnp.iscomplexobj(a.stored) else "float32",
    )
    left, right = _scales(a, hermitian)
    # Within these bounds, nothing that matters to a residual underflows or overflows.
    reach = 2.0 ** (limits.maxexp // 4)
    in_range = jnp.array([(1 / reach < s) & (s < reach) for s in (left, right)]).all()
    shrunk = b.local * (outer := _power_of_two(_largest(b.local, 0)))
    inner = _power_of_two(_largest(left[:, None] * shrunk, 0))
    random = np.random.default_rng(0).standard_normal((n, 1)).astype(limits.dtype)
    sides = jnp.concatenate([left[:, None] * shrunk * inner, random], axis=1)
    system = _System(a, left, right, b.resized((n, b.shape[1] + 1)).holding(sides), hermitian)

    def attempt(state: Any) -> Any:
        passes, x, _ = state
        # Tied to the loop, or XLA would round the matrix ahead of it and keep a second copy.
        row_scales, passes = lax.optimization_barrier((rows.pick(left), passes))
        rounded = (row_scales[:, None] * a.local * cols.pick(right)).astype(single)
        size = jnp.sqrt(grid.sum((rounded * rounded.conj()).real.sum()) / n).astype(limits.dtype)
        rough, info = precondition(a.holding(rounded), passes)

        def nearly(r: Matrix) -> Matrix:
            scale = _power_of_two(_largest(r.local, 0))
            return r.holding(rough(r.holding((scale * r.local).astype(single))).local / scale)

        x, solved = lax.cond(info == 0, lambda: system.iterate(nearly, size), lambda: (x, False))
        solved = grid.min(solved.astype(jnp.int32)) == 1
        hopeless = (_HOPELESS[0] * n < info) & (info < _HOPELESS[1] * n)
        return jnp.where(solved | hopeless | (passes == 3), 0, 3), x, solved

    start = jnp.where(in_range, passes, 0), jnp.zeros_like(sides), False
    _, x, solved = lax.while_loop(lambda state: state[0] > 0, attempt, start)
    x = right[:, None] * x[:, :-1] / inner / outer
    return x, solved & (grid.min(jnp.isfinite(x).all().astype(jnp.int32)) == 1)
