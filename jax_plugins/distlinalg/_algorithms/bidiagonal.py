"""Singular values by Golub and Kahan's reduction to bidiagonal form, and bisection.

These are the steps of LAPACK's `gebrd`, in its order, so the small singular values of a graded or
banded matrix are as accurate as LAPACK's. It takes 8 n^3 / 3 flops, half of them in products with a
vector, and two collectives to a column.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import item
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, Window, dot, sweep
from .._layout import Axis, Index, Layout, Matrix, TileRange
from .householder import reflector
from .tiled import Tiled

_UNROLLED = 8  # steps of the recurrence, which a GPU would otherwise launch one by one


@phase("bidiagonalize")
def reduce(matrix: Matrix, kernels: Kernels) -> jax.Array:
    """For a square matrix, the entries d0, e0, d1, e1, ... of a real upper bidiagonal Q^H A P.

    A panel's updates A -= U Y^H + X V^H are put off until it ends. Every rank holds all four.
    """
    a = Tiled(matrix, kernels)
    rows, cols, block, dtype = a.rows, a.cols, a.rows.block, a.array.dtype
    height = rows.tiles * block
    found = Buffer(jnp.zeros((2 * height, 1), jnp.finfo(dtype).dtype))

    def times(view: Window, x: jax.Array, inner: TileRange, outer: TileRange) -> jax.Array:
        y = Buffer.zeros((outer.line.local_size, 1), dtype)
        kernels.gemm(1, view, Buffer(inner.line.pick(x)[:, None])[inner, :], y[outer, :])
        return a.grid.sum(outer.line.spread(y.array[:, 0]))

    def step(k: Index) -> None:
        # Panel k of A, and of A^H, with their columns as rows.
        of_a = a.whole_column(k).array.conj()
        of_ah = a.grid.sum_across(cols.spread(a.row_panel(k).array.conj().T)).T
        # Their rows are u0, x0, u1, x1, ... and y0, v0, y1, v1, ...
        left, right = (Buffer(jnp.zeros((2 * block, height), dtype)) for _ in range(2))

        def column(c: Index) -> None:
            j, i, m = k * block + c, rows.onward(k), cols.onward(k)
            # Clear column j below the diagonal. Then the same for A^H, one row further down.
            for side, (panel, near, far, adjoint, spans) in enumerate(
                [(of_a, left, right, a[i, m].H, (i, m)), (of_ah, right, left, a[i, m], (m, i))]
            ):
                x = item(panel, c) - dot(item(far.array, j, axis=1).conj(), near.array)
                v, tau, beta = reflector(x, j + side)
                y = times(adjoint, v, *spans) - dot(dot(near.array, v.conj()).conj(), far.array)
                near.write((2 * c + side, 0), v[None])
                far.write((2 * c + side, 0), jnp.where(jnp.arange(height) > j, tau * y, 0)[None])
                found.write((2 * j + side, 0), beta[None, None])

        sweep(block, column, left, right, found)
        i, j = rows.after(k), cols.after(k)
        ux, yv = Buffer(rows.pick(left.array.T)), Buffer(cols.pick(right.array.T))
        kernels.gemm(-1, ux[i, :], yv[j, :].H, a[i, j])

    sweep(rows.tiles, step, a, found)
    return found.array[: 2 * rows.size - 1, 0]


@phase("bisection")
def bisect(entries: jax.Array, numbers: jax.Array) -> jax.Array:
    """The singular values with these numbers, counted from the largest.

    They are eigenvalues of the tridiagonal matrix with a zero diagonal and `entries` beside it,
    whose Sturm counts are exact for entries a few eps away. So each has high relative accuracy.
    """
    limits = jnp.finfo(entries.dtype)

    def count_above(x: jax.Array) -> jax.Array:
        def pivot(state: Any, entry: jax.Array) -> Any:
            q, count = state
            q = x - entry / q * entry
            return (jnp.where(q == 0, limits.tiny, q), count + (q < 0)), None

        return lax.scan(pivot, (x, jnp.zeros_like(numbers)), entries, unroll=_UNROLLED)[0][1]

    def halve(_: Index, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        # The exponent first, and then the digits.
        x = jnp.where(high > 2 * low, jnp.sqrt(low) * jnp.sqrt(high), (low + high) / 2)
        below = count_above(x) > numbers
        return jnp.where(below, x, low), jnp.where(below, high, x)

    least = 2 * limits.tiny
    start = (
        jnp.full(len(numbers), x, entries.dtype) for x in (least, 3 * abs(entries).max() + least)
    )
    steps = limits.nmant + 2 + math.ceil(math.log2(limits.maxexp - limits.minexp))
    _, high = lax.fori_loop(0, steps, halve, tuple(start))
    return jnp.where(high > 2 * least, high, 0)


def singular_values(a: Matrix, kernels: Kernels, block: int) -> jax.Array:
    """Descending, for a square block-cyclic matrix that is `normalized`. Ranks share the work."""
    n, grid = a.shape[0], a.grid
    entries = reduce(a.cyclic(block), kernels)
    share = Layout(Axis.contiguous(n, grid.size), Axis.contiguous(1, 1)).lines(grid.rank())[0]
    values = grid.sum(share.spread(bisect(entries, share.indices())))[:n]
    return -jnp.sort(-values)
