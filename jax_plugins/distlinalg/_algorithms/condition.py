"""The search at the heart of LAPACK's condition estimator, xLACN2.

It looks for the column of A^-1 with the largest 1-norm, in up to four solves with A and four with
A^H. The method is Hager's, as refined in Higham's Algorithm 674 (ACM TOMS 14, 1988).
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .._kernels.scaling import Reduce

_STEPS = 4  # The caller's solve for the column itself is LAPACK's fifth and last.


def _sign(x: jax.Array) -> jax.Array:
    if not jnp.iscomplexobj(x):
        return jnp.where(x >= 0, 1, -1).astype(x.dtype)
    return jnp.where(abs(x) > jnp.finfo(x.dtype).tiny, jnp.sign(x), 1)


def largest_column(
    solve: Callable[[jax.Array, bool], jax.Array],
    scale: jax.Array,
    n: int,
    everywhere: Reduce = lambda x: x,
) -> jax.Array:
    """Its index for each matrix of a batch, or n if a solve overflowed.

    `solve(x, adjoint)` takes shape (..., n). Right-hand sides have the size `scale`, which has A's
    dtype. `everywhere` makes all ranks that share A decide alike.
    """
    index, scale = jnp.arange(n, dtype=jnp.int32), scale[..., None]

    def anywhere(condition: jax.Array) -> jax.Array:
        return everywhere(condition.astype(jnp.int32)) > 0

    def step(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        k, searching, j, last_norm, last_signs = state
        chosen = index == j[..., None]
        y = solve(jnp.where(k == 0, scale / n, jnp.where(chosen, scale, 0)), False)
        norm, signs = abs(y).sum(-1), _sign(y)
        z = abs(solve(scale * signs, True))
        stalled = (norm <= last_norm) | (signs == last_signs).all(-1)
        converged = stalled | (jnp.where(chosen, z, 0).sum(-1) == z.max(-1))
        overflowed = anywhere(~jnp.isfinite(norm) | ~jnp.isfinite(z).all(-1))
        moves = searching & (overflowed | (k == 0) | anywhere(~converged))
        best = jnp.where(overflowed, n, everywhere(lax.argmax(z, z.ndim - 1, jnp.int32)))
        return k + 1, moves & ~overflowed, jnp.where(moves, best, j), norm, signs

    batch = scale.shape[:-1]
    start: tuple[jax.Array, ...] = (
        jnp.int32(0),
        jnp.ones(batch, bool),
        jnp.zeros(batch, jnp.int32),
        jnp.zeros(batch, jnp.finfo(scale.dtype).dtype),
        jnp.zeros((*batch, n), scale.dtype),
    )
    return lax.while_loop(lambda state: (state[0] < _STEPS) & state[1].any(), step, start)[2]
