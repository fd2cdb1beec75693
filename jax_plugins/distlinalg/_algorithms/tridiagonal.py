"""Reduces a Hermitian matrix to a real tridiagonal one: A = Q T Q^H.

These are the steps of LAPACK's `hetrd`: 4 n^3 / 3 flops, half of them in products with a vector,
and one collective to a column. It serves the platforms that have no kernels for two stages.
"""

import jax
import jax.numpy as jnp

from .._jax.fusion import item
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, dot, sweep
from .._layout import Index, Matrix
from .householder import reflector
from .tiled import Tiled


@phase("tridiagonalize")
def reduce(matrix: Matrix, kernels: Kernels) -> tuple[Matrix, jax.Array, jax.Array, jax.Array]:
    """The reflectors, their scalars, and T's diagonal and subdiagonal. Reads all of A.

    As in LAPACK, a panel's updates A -= V W^H + W V^H are put off until it ends. Every rank holds V
    and W, so that a column needs one collective: the sum that completes the product A v.
    """
    a = Tiled(matrix, kernels)
    rows, cols, block = a.rows, a.cols, a.rows.block
    work = Buffer.zeros((2 * block + 3, rows.tiles * block), a.dtype)

    def step(k: Index) -> None:
        panel = a.whole_column(k)
        sweep(block, lambda c: _latrd(a, panel, work, k, c), work)
        vw, i, j = work.array[:-3], rows.after(k), cols.after(k)
        left, right = Buffer(rows.pick(vw.T)), Buffer(cols.pick(_partners(vw).T))
        kernels.gemm(-1, left[i, :], right[j, :].H, a[i, j])
        kernels.copy(Buffer(left.array[:, ::2])[rows.all(), :], a[rows.all(), cols.at(k)])

    sweep(rows.tiles, step, a, work)
    tau, diagonal, subdiagonal = work.array[-3:, : rows.size]
    return a.matrix(), tau, diagonal.real, subdiagonal.real


def _partners(vw: jax.Array) -> jax.Array:
    """Swaps each v with its w, along the first axis."""
    return vw.reshape(-1, 2, *vw.shape[1:])[:, ::-1].reshape(vw.shape)


def _latrd(a: Tiled, panel: Buffer, work: Buffer, k: Index, c: Index) -> None:
    """Finds v and w for column c of panel k, whose adjoint is given.

    The rows of `work` are v0, w0, v1, w1, ..., and then tau, the diagonal and the subdiagonal.
    """
    rows, cols, vw = a.rows, a.cols, work.array[:-3]
    j, earlier = k * rows.block + c, jnp.arange(len(vw)) < 2 * c

    def update(factors: jax.Array) -> jax.Array:
        return dot(jnp.where(earlier, _partners(factors).conj(), 0), vw)

    x = item(panel.array, c).conj() - update(item(vw, j, axis=1))
    v, tau, beta = reflector(x, j + 1)
    i, m, product = rows.onward(k), cols.onward(k), Buffer.zeros((rows.local_size, 1), a.dtype)
    a.kernels.gemm(1, a[i, m], Buffer(cols.pick(v)[:, None])[m, :], product[i, :])
    y = a.grid.sum(rows.spread(product.array[:, 0])) - update(dot(vw, v.conj()))
    y = jnp.where(jnp.arange(len(y)) > j, y, 0)
    w = tau * y - abs(tau) ** 2 / 2 * dot(v.conj(), y).real * v
    work.write((2 * c, 0), jnp.stack([v, w]))
    work.write((len(vw), j), jnp.stack([tau, item(x, j), beta])[:, None])
