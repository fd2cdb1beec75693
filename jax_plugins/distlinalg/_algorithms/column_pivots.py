"""The order in which Householder's QR takes columns, if the longest that is left always goes next.

These are the steps of LAPACK's `geqp3`, which puts a panel's updates off and downdates the norms.
A panel ends once those have cancelled so far that they could mislead the choice, and they are then
computed anew. It takes up to 2 m n k flops for k pivots, and two collectives to each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._jax.fusion import item, largest, total
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, iterate, scaling
from .._layout import Index, Matrix
from .householder import reflector
from .rows import Rows, span, times, within


class _Choice(NamedTuple):
    k: Index  # how many columns have been taken
    turns: jax.Array  # the step at which each was, or n
    squares: jax.Array  # their norms' squares, or -1 for those


@phase("pivot")
def order(matrix: Matrix, width: int, kernels: Kernels) -> jax.Array:
    """For a matrix that is `normalized`."""
    (m, n), x = matrix.shape, Rows(matrix.H)  # Each row of x is a column, conjugated.
    steps, limits, index = min(m, n), jnp.finfo(x.dtype), jnp.arange(x.height, dtype=jnp.int32)

    def combined(rows: Buffer, weights: jax.Array) -> jax.Array:
        return times(kernels, rows.whole.H, weights.conj()).conj()

    def panel(choice: _Choice) -> _Choice:
        first, turns, _ = choice
        left = x.line.pick(turns == n)[:, None] & within(x.width, first, m)
        size = x.grid.max(largest(jnp.where(left, scaling.magnitudes(x.array), 0), 0, 1))
        unit = 1 / scaling.power_of_two(size)

        def squared(y: jax.Array) -> jax.Array:
            return (y * unit * (y * unit).conj()).real

        exact = x.whole_rows(total(jnp.where(left, squared(x.array), 0), 1))
        # x has yet to lose F^T V.
        v, f = (Buffer.zeros((width, size), x.dtype) for size in (x.width, x.line.local_size))

        def reliable(choice: _Choice) -> jax.Array:
            was = largest(jnp.where(choice.turns == n, exact, 0), 0)
            cancelled = (largest(choice.squares, 0) < limits.eps**0.5 * was) & (choice.k > first)
            return (choice.k < jnp.minimum(first + width, steps)) & ~cancelled

        def take_one(choice: _Choice) -> _Choice:
            k, turns, squares = choice
            p = jnp.argmax(squares).astype(jnp.int32)
            here = x.line.local(p)
            row = x.read((here, 0), (1, x.width))[0] - combined(v, item(f.array, here, axis=1))
            new, tau, _ = reflector(x.grid.broadcast(row, x.line.owns(p)).conj(), k)
            product, cols = Buffer.zeros((x.line.local_size, 1), x.dtype), span(k, m)
            kernels.gemm(1, x[:, cols], Buffer(new[:, None])[cols, :], product.whole, beta=0)
            weights = tau * (product.array[:, 0] - combined(f, times(kernels, v.whole, new)))
            f.write((k - first, 0), weights[None])
            v.write((k - first, 0), new.conj()[None])
            r = x.columns(k, 1)[:, 0] - combined(f, item(v.array, k, axis=1))
            turns, squares = jnp.where(index == p, k, turns), squares - x.whole_rows(squared(r))
            return _Choice(k + 1, turns, jnp.where(turns == n, jnp.maximum(squares, 0), -1))

        start = _Choice(first, turns, jnp.where(turns == n, exact, -1))
        choice = iterate(reliable, take_one, start, x, v, f)
        cols = span(choice.k, m)
        kernels.gemm(-1, Buffer(f.array.T).whole, v[:, cols], x[:, cols])
        return choice

    turns = jnp.where(index < n, n, n + 1).astype(jnp.int32)
    start = _Choice(jnp.int32(0), turns, jnp.zeros(x.height, limits.dtype))
    turns = iterate(lambda choice: choice.k < steps, panel, start, x).turns
    return jnp.argsort(turns, stable=True, dtype=jnp.int32)[:n]
