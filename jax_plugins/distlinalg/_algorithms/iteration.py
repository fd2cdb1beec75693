"""Iterates with a low-precision factorization until a solution is as good as a direct method's.

The iteration is conjugate gradients, or for a general matrix plain refinement. The answer counts
only if its backward error, computed afresh from the system as it was given, is small both in norm
and componentwise.

An iteration is steered by norms, so it neglects a part of the solution that is much smaller than
the rest. Further rounds therefore start from only those entries of the residual that are still too
large for their rows. The others are rounding, which would hide them.

The forward error comes from the rounding of the first, large steps' products, and from stopping
early. Where the matrix would magnify either, those products are precise, and more steps follow.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.phases import phase
from .._kernels.draws import generator
from .._kernels.scaling import magnitudes
from .._layout import Index, Matrix
from . import residuals
from .low_precision import Factors, Preconditioner, single
from .residuals import moduli

# A try ends once its progress falls behind the rate that would finish in this many steps.
# They cost about as much as the next try would.
_STEPS = 28
# A round resolves about as many orders of magnitude of the solution as the dtype has digits.
_ROUNDS = 4
# In units of eps (|A| |x| + |b|): how small the iteration makes each entry of the residual that it
# updates, and how large one may be when it is computed afresh, which adds rounding.
_GOAL, _LIMIT = 0.5, 8
_OVERSHOOT = 1.5  # times its final norm, which an iterate may reach without harm
# A direct method's rounding is not random, and on a Markov kernel does far less harm than its size
# allows. To match it, the forward error is brought down to this part of that bound.
_POLISH = 2.0**-10


class _State(NamedTuple):
    count: Index
    x: jax.Array
    r: jax.Array
    reach: jax.Array  # the largest norm that each column of x has had
    direction: jax.Array
    rho: jax.Array
    gain: jax.Array  # the forward error that a random backward error of 1 would cause
    excess: jax.Array  # the logarithm of how far each column's residual is above its goal
    first_excess: jax.Array
    progress: jax.Array  # the excess by which the pace is judged
    moving: jax.Array  # the columns that are not yet done


class _Round(NamedTuple):
    count: Index
    x: jax.Array
    rest: jax.Array  # the entries of the residual that are left to remove
    goal: jax.Array  # how small each must become
    converged: jax.Array  # in norm
    solved: jax.Array


def scale_for(x: jax.Array) -> jax.Array:
    """The power of 2 within a factor of 2 of 1 / x, or 1 for zero."""
    return jnp.where(x == 0, 1, jnp.frexp(x)[0] / x)


def largest(a: jax.Array, axis: int) -> jax.Array:
    return magnitudes(a).max(axis)


def _norms(x: jax.Array) -> jax.Array:
    return jnp.linalg.norm(x, axis=0)


def _inner(x: jax.Array, y: jax.Array) -> jax.Array:
    return (x.conj() * y).real.sum(0)


@dataclasses.dataclass(frozen=True)
class ScaledSystem:
    """The equilibrated system L A R, and an inexact solver for it. b is not scaled."""

    a: Matrix
    left: jax.Array
    right: jax.Array
    b: Matrix
    method: Preconditioner
    factors: Factors
    size: jax.Array  # the typical norm of a row
    adjoint: bool = False  # whether the factors are those of the adjoint

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.b.stored.dtype).eps)

    @property
    def norm_limit(self) -> float:
        """For an error in norm, in eps. A product's own rounding is up to a third of this."""
        return max(4, math.sqrt(self.a.shape[0]) / 4)

    def _roundoff(self, x: jax.Array, b: jax.Array) -> jax.Array:
        return self.eps * (self.size * _norms(x) + _norms(b))

    def _nearly_solve(self, r: jax.Array) -> jax.Array:
        scale = scale_for(largest(r, 0))
        rounded = self.b.resized(r.shape).with_local((scale * r).astype(single(r.dtype)))
        return self.method.solve(self.factors, rounded, adjoint=self.adjoint).local / scale

    def _times(self, x: jax.Array) -> jax.Array:
        if self.method.hermitian:
            return residuals.hermitian_times(self.a, x, self.method.exact)
        return residuals.times(self.a, x, self.method.exact.on_gpu)

    def _column_scales(self, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Two factors, whose product might overflow, that bring each column of L b near 1."""
        outer = scale_for(largest(b, 0))
        return outer, scale_for(largest(self.left * (b * outer), 0))

    def _everywhere(self, condition: jax.Array) -> jax.Array:
        return self.a.grid.min(condition.all().astype(jnp.int32)) == 1

    def _matters(self, s: _State, z: jax.Array, gain: jax.Array) -> jax.Array:
        """The columns that the rounding of a plain product with the step z would harm."""
        share = (_norms(z) / _norms(s.x + z))[:-1]
        harm = residuals.rounding(z, self.method.exact.on_gpu) * gain * share
        return s.moving[:-1] & (harm > self.norm_limit) & (share > _POLISH)

    def _residual(self, b: jax.Array, x: jax.Array) -> jax.Array:
        """b - L A R x, in extra precision."""
        scale, scales = scale_for(largest(x, 0)), (self.left[:, 0], self.right[:, 0])
        on_gpu = self.method.exact.on_gpu
        return residuals.precisely(self.a, *scales, scale * x, scale * b, on_gpu) / scale

    def _step(self, s: _State, z: jax.Array, rho: jax.Array, gain: jax.Array) -> tuple[Any, Any]:
        """The step in the direction z, and the residual after it."""

        def precisely() -> tuple[jax.Array, jax.Array]:
            rest = self._residual(s.r, z)
            return s.r - rest, rest

        def plainly() -> tuple[jax.Array, jax.Array]:
            az = self.left * self._times(self.right * z)
            return az, s.r - az

        plain = self._everywhere(~self._matters(s, z, gain))
        az, rest = lax.cond(plain, plainly, precisely)
        if not self.method.hermitian:
            return z, rest
        curvature = _inner(z, az)
        alpha = jnp.where(curvature > 0, rho / curvature, jnp.nan)
        step, rest = alpha * z, rest + (1 - alpha) * az
        # A tiny eigenvalue can make a large step out of a small z.
        sound = ~plain | self._everywhere(~self._matters(s, step, gain))
        return step, lax.cond(sound, lambda: rest, lambda: self._residual(s.r, step))

    @phase("iterate")
    def _iterate(self, b: jax.Array, goal: jax.Array) -> _State:
        """Until the residual is rounding in norm, or within `goal`. b's last column is random."""
        n, width = b.shape
        probe = np.arange(width) == width - 1

        def step(s: _State) -> _State:
            z, rho = self._nearly_solve(s.r), s.rho
            gain = jnp.where(s.count == 0, self.size * _norms(z)[-1] / math.sqrt(n), s.gain)
            if self.method.hermitian:
                rho = _inner(s.r, z)
                z += jnp.where(s.rho > 0, rho / s.rho, 0) * s.direction
            change, rest = self._step(s, z, rho, gain)
            x, r = jnp.where(s.moving, s.x + change, s.x), jnp.where(s.moving, rest, s.r)
            # Were the matrix singular or indefinite, the random column could not get this far.
            in_norm = _norms(r) / jnp.where(probe, 0.01 / n * _norms(b), self._roundoff(x, b))
            by_entry = jnp.where(r == 0, 0, moduli(r) / goal).max(0)
            excess = jnp.log(jnp.minimum(in_norm, by_entry))
            excess = jnp.nan_to_num(excess, nan=jnp.inf, posinf=jnp.inf)
            excess = jnp.where(_norms(r) == 0, -1, excess)
            rough = ~probe & (in_norm > _POLISH) & (gain * in_norm > self.norm_limit)
            # Every rank must take the same number of steps, however it rounds.
            excess, rough = self.a.grid.max(jnp.stack([excess, rough]))
            first = jnp.where(s.count == 0, excess, s.first_excess)
            # The residual of conjugate gradients leaps up each time they take on a tiny eigenvalue.
            progress = jnp.minimum(excess, s.progress) if self.method.hermitian else excess
            moving = (excess > 0) | (rough > 0)
            reach = jnp.maximum(s.reach, _norms(x))
            return _State(s.count + 1, x, r, reach, z, rho, gain, excess, first, progress, moving)

        def promising(s: _State) -> jax.Array:
            behind = s.progress > (s.first_excess.max(initial=0) + 3) * (1 - s.count / _STEPS)
            return (s.count == 0) | (s.moving.any() & ~behind.any() & jnp.isfinite(s.excess).all())

        zeros, ones = jnp.zeros_like(b), jnp.ones(width, self.size.dtype)
        pace = ones, ones, jnp.inf * ones, _norms(b) != 0
        start = _State(0, zeros, b, 0 * ones, zeros, 0 * ones, 0 * self.size, *pace)
        return lax.while_loop(promising, step, start)

    def _small_in_norm(self, x: jax.Array, r: jax.Array) -> jax.Array:
        outer, inner = self._column_scales(self.b.local)
        r, b = (self.left * (y * outer) * inner for y in (r, self.b.local))
        return _norms(r) <= self.norm_limit * self._roundoff(x * outer / self.right * inner, b)

    def _improve(self, s: _Round) -> _Round:
        b, eps = self.b.local, self.eps
        outer, inner = self._column_scales(s.rest)
        rest, goal = (self.left * (y * outer) * inner for y in (s.rest, s.goal))
        random = generator().standard_normal((len(b), 1)).astype(goal.dtype)
        sides = jnp.concatenate([rest, jnp.where(s.count == 0, random, 0)], axis=1)
        end = self._iterate(sides, jnp.pad(goal, ((0, 0), (0, 1))))
        x = s.x + self.right * end.x[:, :-1] / inner / outer
        updated = end.r[:, :-1] / inner / self.left / outer

        # The updated residual shows neither rounding nor what underflowed in the scaled system.
        fresh, sizes = residuals.with_sizes(self.a, x, b, self.method.exact.on_gpu)
        goal = _GOAL * eps * sizes
        rest = jnp.where(moduli(updated) <= goal, 0, updated)
        rest = jnp.where(moduli(fresh) <= _LIMIT * eps * sizes, rest, fresh)
        # A solution that overshot keeps the rounding of its larger self, which is worth a round.
        # Only a whole and precise residual leaves the forward error as small as it is.
        overshot = (s.count == 0) & (end.reach > _OVERSHOOT * _norms(end.x))[:-1]

        def again() -> jax.Array:
            precise = self._residual(sides, end.x)[:, :-1] / inner / self.left / outer
            return jnp.where(overshot, precise, rest)

        rest = lax.cond(self._everywhere(~overshot), lambda: rest, again)
        sound = (end.excess <= 0).all() & jnp.isfinite(sizes).all() & self._small_in_norm(x, fresh)
        converged = self._everywhere(sound)
        solved = converged & self._everywhere(rest == 0)
        return _Round(s.count + 1, x, rest, goal, converged, solved)

    def solve(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The solution, whether it is accurate, and whether the first round converged."""
        b = self.b.local
        start = _Round(0, jnp.zeros_like(b), b, jnp.zeros_like(b.real), *jnp.array([True, False]))
        end = lax.while_loop(
            lambda s: s.converged & ~s.solved & (s.count < _ROUNDS), self._improve, start
        )
        return end.x, end.solved, end.converged | (end.count > 1)
