"""Lowers the backward error of a unitary polar factor U, in four products.

Each of QDWH's steps by Cholesky turns the converged singular vectors by some tens of eps towards
those that still grow. Then B = U^H A is not quite Hermitian. U (1 + W) makes it so, where W is
skew-Hermitian and H W + W H = B - B^H. A pair of singular values counts in the backward error in
proportion to their sum, so a few steps of Richardson's iteration solve that well enough.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._jax.fusion import item, loop, squared_norm
from .._jax.phases import phase
from .._kernels import Kernels, dot
from .._kernels.noise import noise
from .._layout import Index, Matrix
from . import product

_STEPS = 3
_POWER_STEPS, _MARGIN = 8, 1.15  # Those steps fall short of the norm.


def _roots() -> np.ndarray:
    """Of the polynomial with p(0) = 1 for which x p(x) is least on [0, 1], ascending."""
    nodes = -np.cos(np.pi * (np.arange(_STEPS + 1) + 0.5) / (_STEPS + 1))
    return (nodes[1:] - nodes[0]) / (1 - nodes[0])


def _spectral_norm(b: Matrix) -> jax.Array:
    """An estimate, by the power method. It is 1 for a matrix of zeros."""
    grid, x = b.grid, b.local

    def unit(v: jax.Array, reduce: Any) -> tuple[jax.Array, jax.Array]:
        length = jnp.sqrt(reduce(squared_norm(v, 0)))
        length = jnp.where(length > 0, length, 1)
        return v * (1 / length), length

    def step(_: Index, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        u, _ = unit(grid.sum_across(dot(x, state[0])), grid.sum_down)
        return unit(grid.sum_down(dot(u.conj(), x)).conj(), grid.sum_across)

    start = noise(b.lines()[1].indices(), jnp.int32(0), 1, x.dtype)
    return grid.max(
        loop(range(_POWER_STEPS), step, unit(start.astype(x.dtype), grid.sum_across))[1]
    )


@phase("qdwh")
def corrected(u: Matrix, a: Matrix, kernels: Kernels) -> Matrix:
    """For square block-cyclic matrices, of which A is `normalized`."""
    layout = u.layout

    def times(x: Matrix, y: Matrix) -> jax.Array:
        return product.summa(x, y, layout, layout.rows.block, kernels).local

    def skew(x: jax.Array) -> jax.Array:
        return x - u.with_local(x).H.to(layout).local

    b = u.with_local(times(u.H, a))
    norm = _spectral_norm(b)
    rates = jnp.asarray(1 / (2 * _MARGIN * _roots()), norm.dtype) / norm

    def step(k: Index, w: jax.Array) -> jax.Array:
        return skew(w / 2 + item(rates, k) * (b.local - times(b, u.with_local(w))))

    w = loop(range(1, _STEPS), step, rates[0] * skew(b.local))
    return u.with_local(u.local + times(u, u.with_local(w)))
