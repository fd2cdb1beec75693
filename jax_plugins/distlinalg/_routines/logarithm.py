"""The principal logarithm, by inverse scaling and squaring of the Schur form.

Square roots take T near the identity, where Taylor's polynomial serves. The diagonal comes from the
eigenvalues at every step, so that nothing cancels when the identity is taken away.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._kernels.failures import nan_where
from . import polynomials
from .exponential import Exponential
from .lowering import Site, zeros
from .masks import diagonal, whole_batch, with_diagonal
from .polynomials import Jet, norm
from .rearrange import adjoint
from .routine import Routine, Typed, Value
from .square_root import Root, SchurFunction, root_slope, root_with

# Up to these norms, the first term that these degrees leave out is below the rounding error.
_RADII, _DEGREES = {32: 0.25, 64: 0.17}, {32: 12, 64: 20}


def _logarithm(site: Site, jet: Jet, logarithms: jax.Array) -> Jet:
    """For a triangular matrix whose eigenvalues have these, and perhaps along one direction."""
    limits = jnp.finfo(logarithms.dtype)

    def offset(u: jax.Array, power: jax.Array) -> jax.Array:
        return with_diagonal(u, jnp.expm1(logarithms * power[..., 0]))

    def far(state: tuple[Jet, jax.Array]) -> jax.Array:
        distance = norm(offset(state[0][0], state[1]))
        return (distance > _RADII[limits.bits]) & jnp.isfinite(distance) & (state[1] > 0)

    def halve(state: tuple[Jet, jax.Array]) -> tuple[Jet, jax.Array]:
        (old, power), wanted = state, far(state)
        u = root_with(site, old[0], jnp.exp(logarithms * power[..., 0] / 2))
        new = [u, *(root_slope(site, u, change) for change in old[1:])]
        kept = [jnp.where(wanted, x, y) for x, y in zip(new, old, strict=True)]
        return kept, jnp.where(wanted, power / 2, power)

    start = jet, jnp.ones((*logarithms.shape[:-1], 1, 1), limits.dtype)
    (u, *change), power = lax.while_loop(lambda state: far(state).any(), halve, start)
    k = np.arange(1, _DEGREES[limits.bits] + 1)
    powers = polynomials.powers(site, [offset(u, power), *change])
    return [x / power for x in polynomials.evaluate(site, powers, -((-1.0) ** k) / k)]


class Logarithm(SchurFunction):
    name, of_singular = "logm", False

    def of_root(self, site: Site, root: Root) -> jax.Array:
        w = root.values
        logarithms = jnp.where(root.lifted, jnp.log(-w) + 1j * np.pi, jnp.log(w))
        (half,) = _logarithm(site, [nan_where(root.singular, root.u)], logarithms / 2)
        return nan_where(root.singular, with_diagonal(2 * half, logarithms))

    def slope(self, u: jax.Array, change: jax.Array) -> jax.Array:
        return _Slope()(change, u)

    def inverse_slope(self, x: jax.Array, change: jax.Array) -> jax.Array:
        return Exponential()(x, change)


class _Slope(Routine[Value]):
    """How the logarithm of U^2 moves with that matrix, for a triangular U."""

    name, fixed_operands = "logm_slope", 1

    def results(self, change: Any, u: Any) -> Typed:
        return Typed(u.shape[-2:], u.dtype, (0, 1), like=0)

    def compute(self, site: Site, *operands: jax.Array) -> jax.Array:
        if operands[0].shape[-1] == 0:
            return zeros(self.results(*operands), *operands)
        change, u = whole_batch(operands)
        return 2 * _logarithm(site, [u, root_slope(site, u, change)], jnp.log(diagonal(u)))[1]

    def adjoint(self, g: jax.Array, change: Any, u: jax.Array) -> Sequence[jax.Array]:
        return [adjoint(self(adjoint(g), u))]
