"""The left eigenvectors of a complex upper triangular matrix, as rows: Y T = diag(T) Y.

Each rank substitutes for its own rows, as LAPACK's `trevc3` does: n^3 / 3 complex flops in all, and
one collective to a panel of T. A vector is scaled down whenever an entry would pass 1.

Where an eigenvalue repeats and has all its vectors, an entry is rounding over rounding. That can be
of any size, and makes the vectors parallel, in LAPACK too. Here it is zero.
"""

import jax
import jax.numpy as jnp

from .._jax.fusion import item, slice_in_dim, update_in_dim
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, iterate, scaling
from .._layout import Index, Matrix
from .rows import Rows, span, times, within


@phase("eigenvectors")
def left(matrix: Matrix, negligible: Matrix, size: int, kernels: Kernels) -> Matrix:
    """For a matrix that is `normalized`, and one number up to which its entries are rounding."""
    t, n, limits = Rows(matrix), matrix.shape[0], jnp.finfo(matrix.stored.dtype)
    mine, y = t.line.indices(), t.like(jnp.zeros_like(t.array))
    values = t.line.pick(t.band(0)[:, 0])
    # A smaller gap is rounding. This one in its place keeps a repeated value's vector finite.
    least = jnp.maximum(limits.eps * scaling.magnitudes(values), limits.tiny / limits.eps)
    level = negligible.local[0, 0]

    def step(lo: Index) -> Index:
        start, hi = jnp.minimum(lo, t.height - size), jnp.minimum(lo + size, n)
        strip = t.in_order(t.strip(start, size), start)
        tile = slice_in_dim(strip, start, size, 1)

        def entry(
            state: tuple[jax.Array, jax.Array, jax.Array],
        ) -> tuple[jax.Array, jax.Array, jax.Array]:
            # The panel is transposed. From j on, it has the earlier panels' terms of Y T.
            j, panel, scale = state
            column = item(tile, j, axis=1)
            earlier = jnp.where(within(size, lo - start, j), column, 0)
            terms = item(panel, j) + times(kernels, Buffer(panel).whole.H, earlier.conj()).conj()
            gap = values - item(column, j)
            repeats = jnp.maximum(scaling.magnitudes(gap), scaling.magnitudes(terms)) <= level
            terms = jnp.where(repeats, 0, terms)
            gap = jnp.where(scaling.magnitudes(gap) < least, least, gap)
            room = scaling.magnitudes(gap) / scaling.magnitudes(terms)
            factor = jnp.where(room < 1, scaling.power_of_two(room), 1)
            new = jnp.where(mine < start + j, terms * factor / gap, mine == start + j)
            return j + 1, update_in_dim(panel * factor, new[None], j, 0), scale * factor

        state = lo - start, y.columns(start, size).T, jnp.ones_like(least)
        _, panel, scale = iterate(lambda state: state[0] < hi - start, entry, state)
        y.array *= scale[:, None]
        y.write((0, start), panel.T)
        rows, own, later = y.rows(0, hi), span(lo - start, hi - start), span(hi, n)
        kernels.gemm(1, Buffer(panel.T)[rows, own], Buffer(strip)[own, later], y[rows, later])
        return hi

    iterate(lambda lo: lo < n, step, jnp.int32(0), t, y)
    return y.matrix()
