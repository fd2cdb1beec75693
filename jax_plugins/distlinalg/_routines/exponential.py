"""The matrix exponential and its derivatives, by scaling and squaring.

The scaled matrix goes into Taylor's polynomial, so that all the work is in products. While an
entry of the diagonal is not small, its 1 is held apart. So a block that has been scaled much
further than it needs, as the slow part of a stiff system is, loses no digits.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._jax.buffers import after
from .._kernels.noise import noise
from .._kernels.scaling import power_of_two
from . import balance, polynomials
from .lowering import Site, zeros
from .masks import diagonal, finite_or_nan, indices, offsets, whole_batch
from .polynomials import Jet, norm
from .rearrange import adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value, add, is_array

# Up to this norm, the first term that these degrees leave out is below the rounding error.
_RADIUS, _DEGREES = 1.44, {32: 12, 64: 20}
_DOUBT = 0.25  # the relative change under rounding from which a result is not to be trusted
_MOST_SAVED = 256.0  # how much less it is scaled, at most, if its powers grow more slowly than that


def _plus_diagonal(y: jax.Array, ones: jax.Array) -> jax.Array:
    return y + ((offsets(y) == 0) & ones[..., None])


def _taylor(site: Site, x: Jet) -> tuple[Jet, jax.Array]:
    """exp(X h) - I, and the power of 2 that h is."""
    n = x[0].shape[-1]  # The norm is taken in a unit in which it cannot overflow.
    safe = jnp.minimum(
        1 / power_of_two(norm(x[0] / n) / _RADIUS) / 2.0 ** math.ceil(math.log2(n)), 1
    )
    powers = polynomials.powers(site, [y * safe for y in x])
    growth = jnp.maximum(norm(powers[2][0]) ** (1 / 3), norm(powers[3][0]) ** (1 / 4))
    gain = jnp.minimum(1 / power_of_two(growth / _RADIUS), jnp.minimum(_MOST_SAVED, 1 / safe))
    exponents = np.arange(1, _DEGREES[jnp.finfo(safe.dtype).bits] + 1)
    coefficients = np.array([1 / math.factorial(k) for k in exponents])
    powers = [[y * gain ** (k + 1) for y in power] for k, power in enumerate(powers)]
    return polynomials.evaluate(site, powers, coefficients), safe * gain


class _Squaring(NamedTuple):
    y: Jet
    apart: jax.Array  # which entries of the diagonal lack their 1
    step: jax.Array
    cancellation: jax.Array  # the most by which a square has been smaller than it might


def _exponential(site: Site, x: Jet) -> tuple[jax.Array, jax.Array]:
    """The last of the jet, and about how much the squarings may have magnified its rounding."""

    def square(state: _Squaring) -> _Squaring:
        y, apart, step, cancellation = state
        fallen = apart & (abs(diagonal(y[0]) + 1) < 0.5)
        y, apart = [_plus_diagonal(y[0], fallen), *y[1:]], apart & ~fallen
        ones = apart[..., None].astype(step.dtype) + apart[..., None, :]
        pairs = zip(polynomials.product(site, y, y), y, strict=True)
        squares = [jnp.where(step < 1, new + ones * old, old) for new, old in pairs]
        ratio = jnp.where(step < 1, norm(y[0]) ** 2 / (norm(squares[0]) + 1), 0)
        return _Squaring(squares, apart, 2 * step, jnp.maximum(cancellation, ratio))

    y, step = _taylor(site, x)
    start = _Squaring(y, jnp.ones(y[0].shape[:-1], bool), step, jnp.ones_like(step))
    end = lax.while_loop(lambda x: ((x.step < 1) & (x.step > 0)).any(), square, start)
    last = end.y[-1] if len(x) > 1 else _plus_diagonal(end.y[0], end.apart)
    return jnp.where(step > 0, last, jnp.nan), end.cancellation / step


def _checked(site: Site, a: jax.Array, d: jax.Array, directions: Jet) -> jax.Array:
    """Where rounding may have grown large, it runs again on a matrix that differs by rounding."""
    eps = jnp.finfo(a.dtype).eps

    def attempt(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[Any, Any, Any]:
        first, doubtful, count = state
        b = balance.scaled(a, after(d, count))
        rows, cols = indices(b)  # From before the loop, XLA:GPU would store these.
        moved = b + b * ((3 + 2 * noise(rows, cols, 1, a.dtype)) * jnp.where(count > 0, eps, 0))
        x, growth = _exponential(site, polynomials.jet(moved, *directions))
        differs = doubtful & ~(norm(x - first) <= _DOUBT * norm(first))
        x = jnp.where(count == 0, x, jnp.where(differs, jnp.nan, first))
        return x, (count == 0) & (growth > eps**-0.75), count + 1

    start = jnp.zeros_like(a), jnp.ones((*a.shape[:-2], 1, 1), bool), jnp.int32(0)
    return lax.while_loop(lambda state: state[1].any(), attempt, start)[0]


class Exponential(Routine[Value]):
    """Any operands after the matrix are directions. It then gives the derivative along them all."""

    name = "expm"

    def results(self, a: Any, *directions: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, tuple(range(1 + len(directions))), like=0)

    def compute(self, site: Site, *operands: jax.Array) -> jax.Array:
        if operands[0].shape[-1] == 0:
            return zeros(self.results(*operands), *operands)
        d = balance.scales(operands[0], for_norm=True)
        a, *directions = whole_batch([operands[0], *(balance.scaled(x, d) for x in operands[1:])])
        # A direction would underflow or overflow with the matrix's powers, if it came in its unit.
        units = [power_of_two(norm(x)) for x in directions]
        x = _checked(site, a, d, list(map(jnp.divide, directions, units)))
        return finite_or_nan(balance.scaled(math.prod(units, start=x), 1 / d))

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        slope = None
        for i, t in enumerate(tangents):
            if t is not None:
                slope = add(slope, self(*primals[: i or 1], t, *primals[i + 1 :]))
        return self(*primals), slope

    def adjoint(self, g: jax.Array, *operands: Any) -> Sequence[jax.Array | None]:
        # Such a derivative is a sum of products, over all orders of its directions.
        known = [x for x in operands if is_array(x)]
        return [adjoint(self(*known, adjoint(g)))] * len(operands)
