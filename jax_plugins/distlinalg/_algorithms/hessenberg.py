"""Reduces a square matrix to upper Hessenberg form: A = Q H Q^H.

These are the steps of LAPACK's `gehrd`: 10 n^3 / 3 flops, a fifth of them in products with a vector,
and two collectives to a column. Q takes 2 n^3 flops more, and no message.
"""

import jax
import jax.numpy as jnp

from .._jax.fusion import item, loop
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, dot, sweep
from .._layout import Index, Matrix, ceil_div
from .householder import reflector
from .rows import Rows, span, within


def _reflector(x: jax.Array, head: Index) -> tuple[jax.Array, jax.Array, jax.Array]:
    """As in LAPACK, it is the identity if x has its form already."""
    v, tau, beta = reflector(x, head)
    index, alpha = jnp.arange(len(x)), item(x, head)
    needless = (alpha.imag == 0) & ~((index > head) & (x != 0)).any()
    return v, jnp.where(needless, 0, tau), jnp.where(needless, alpha.real, beta)


class _Panel:
    """Its reflectors are I - V T V^H, and Y is A V T. Each of their vectors is a row here."""

    def __init__(self, a: Rows, first: Index, width: int, kernels: Kernels):
        self.a, self.first, self.kernels = a, first, kernels
        self.v, self.t = (Buffer.zeros((width, size), a.dtype) for size in (a.width, width))
        self.my_v, self.y = (Buffer.zeros((width, a.line.local_size), a.dtype) for _ in "VY")

    def add_column(self, c: Index, betas: Buffer) -> None:
        """Brings column c up to date, and finds its reflector. Y is wrong above the panel."""
        a, j, n = self.a, self.first + c, self.a.shape[0]
        v, my_v, y, t = self.v.array, self.my_v.array, self.y.array, self.t.array
        x = a.columns(j, 1)[:, 0] - dot(item(v, j, axis=1).conj(), y)
        x -= dot(dot(a.grid.sum(dot(my_v, x.conj())), t).conj(), my_v)
        new, tau, beta = _reflector(a.whole_rows(x), j + 1)
        new = jnp.where(j + 1 < n, new, 0)

        rows, cols = a.rows(self.first, n), span(jnp.minimum(j + 1, n), n)
        product = Buffer.zeros((a.line.local_size, 1), a.dtype)
        self.kernels.gemm(1, a[rows, cols], Buffer(new[:, None])[cols, :], product[rows, :], beta=0)
        overlaps = dot(v, new.conj()).conj()
        self.y.write((c, 0), tau * (product.array[:, 0] - dot(overlaps, y))[None])
        self.t.write(
            (0, c), tau * jnp.where(within(len(t), c, c + 1), 1, -dot(t, overlaps))[:, None]
        )
        self.v.write((c, 0), new[None])
        self.my_v.write((c, 0), a.line.pick(new)[None])
        betas.write((0, j + 1), beta[None, None])

    def _product(self, x: Rows, stop: Index) -> Buffer:
        """X V T, in the rows before `stop`."""
        rows, cols = x.rows(0, stop), span(self.first, x.shape[1])
        y = Buffer.zeros((x.line.local_size, len(self.t.array)), x.dtype)
        tv = Buffer(dot(self.t.array.T, self.v.array).conj())
        self.kernels.gemm(1, x[rows, cols], tv[:, cols].H, y[rows, :], beta=0)
        return y

    def apply(self, q: Rows | None) -> None:
        a, n, kernels = self.a, self.a.shape[0], self.kernels
        rows, cols, vh = a.rows(self.first, n), span(self.first, n), Buffer(self.v.array.conj())
        # A -= Y V^H, and the same for Q
        above = (a.line.indices() < self.first)[:, None]
        y = Buffer(jnp.where(above, self._product(a, self.first).array, self.y.array.T))
        kernels.gemm(-1, y.whole, vh[:, cols], a[:, cols])
        if q is not None:
            kernels.gemm(-1, self._product(q, n).whole, vh[:, cols], q[:, cols])
        # A -= V T^H V^H A
        my_vh, w = Buffer(self.my_v.array.conj()), Buffer.zeros(vh.array.shape, a.dtype)
        kernels.gemm(1, my_vh[:, rows], a[rows, cols], w[:, cols], beta=0)
        w, vt = Buffer(a.grid.sum(w.array)), Buffer(dot(self.t.array, my_vh.array))
        kernels.gemm(-1, vt[:, rows].H, w[:, cols], a[rows, cols])


@phase("hessenberg")
def reduce(a: Rows, q: Rows | None, width: int, kernels: Kernels) -> None:
    """Overwrites A by H, whose subdiagonal is real, and multiplies q by Q."""
    n, steps = a.shape[0], ceil_div(a.shape[0] - 1, width)
    betas = Buffer.zeros((1, max(steps * width + 1, a.height)), jnp.finfo(a.dtype).dtype)

    def step(k: Index) -> None:
        panel = _Panel(a, k * width, width, kernels)
        vectors = panel.v, panel.my_v, panel.y, panel.t
        sweep(width, lambda c: panel.add_column(c, betas), a, betas, *vectors)
        panel.apply(q)

    if n > 1:
        sweep(steps, step, a, betas, *([] if q is None else [q]))
    depth = -a.matrix().offsets()
    below = a.line.pick(jnp.where(within(a.height, 0, n), betas.array[0, : a.height], 0))[:, None]
    a.array = jnp.where(depth < 1, a.array, jnp.where(depth == 1, below, 0))


@phase("substitute")
def recurrence(matrix: Matrix, rhs: Matrix, *, backward: bool) -> Matrix:
    """Solves X H - H X = B below the subdiagonal, for a strictly lower X that begins with zeros.

    That is how Q turns as A moves. Going `backward` it takes H^H, and gives the adjoint map. Each
    column follows from the last by two products with a vector, and one collective.
    """
    h, b, n = Rows(matrix), Rows(rhs), matrix.shape[0]

    def step(j: jax.Array, x: jax.Array) -> jax.Array:
        following = j - 1 if backward else j + 1
        both = h.whole_rows(jnp.stack([item(x, j, axis=1), item(h.array, j, axis=1)], 1))
        column = item(b.array, j, axis=1) + dot(h.array, both[:, 0]) - dot(x, both[:, 1])
        wanted = (h.line.indices() > jnp.maximum(j, following)) & (column != 0)
        column = jnp.where(wanted, column / item(both[:, 1], following), 0)
        return jax.lax.dynamic_update_index_in_dim(x, column, following, 1)

    steps = range(n - 2, 0, -1) if backward else range(n - 2)
    return b.matrix().with_local(loop(steps, step, jnp.zeros_like(b.array)))
