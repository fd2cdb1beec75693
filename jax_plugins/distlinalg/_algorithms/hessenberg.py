"""Reduces a square matrix to upper Hessenberg form: A = Q H Q^H.

These are the steps of LAPACK's `gehrd`: 10 n^3 / 3 flops, a fifth of them in products with a
vector, and two collectives to a column. Q takes 2 n^3 flops more, and no message.
"""

from functools import partial

import jax
import jax.numpy as jnp

from .._jax.fusion import item, last, loop
from .._jax.phases import phase
from .._kernels import Buffer, Kernels, Window, dot, sweep
from .._layout import Index, Matrix, ceil_div
from .householder import reflector
from .rows import Rows, span, times, within


def _reflector(x: jax.Array, head: Index) -> tuple[jax.Array, jax.Array, jax.Array]:
    """As in LAPACK, it is the identity if x has its form already."""
    (v, tau, beta), alpha = reflector(x, head), item(x, head)
    needless = (alpha.imag == 0) & (last(x != 0) <= head)
    return v, jnp.where(needless, 0, tau), jnp.where(needless, alpha.real, beta)


class _Panel:
    """Its reflectors are I - V T V^H, and Y is A V T. V and Y are held as their adjoints."""

    def __init__(self, a: Rows, first: Index, width: int, kernels: Kernels):
        self.a, self.first, self.kernels = a, first, kernels
        self.vh, self.t = (Buffer.zeros((width, size), a.dtype) for size in (a.width, width))
        self.my_vh, self.yh = (Buffer.zeros((width, a.line.local_size), a.dtype) for _ in "VY")

    def add_column(self, c: Index, betas: Buffer) -> None:
        """Brings column c up to date, and finds its reflector. Y is wrong above the panel."""
        a, j, n, apply = self.a, self.first + c, self.a.shape[0], partial(times, self.kernels)
        vh, my_vh, yh, t = (x.whole for x in (self.vh, self.my_vh, self.yh, self.t))
        x = a.columns(j, 1)[:, 0] - apply(yh.H, item(self.vh.array, j, axis=1))
        x -= apply(my_vh.H, apply(t.H, a.grid.sum(apply(my_vh, x))))
        v, tau, beta = _reflector(a.whole_rows(x), j + 1)

        rows, cols = a.rows(self.first, n), span(jnp.minimum(j + 1, n), n)
        av = Buffer.zeros((a.line.local_size, 1), a.dtype)
        self.kernels.gemm(1, a[rows, cols], Buffer(v[:, None])[cols, :], av[rows, :], beta=0)
        overlaps = apply(vh, v)
        y = tau * (av.array[:, 0] - apply(yh.H, overlaps))
        column = tau * jnp.where(within(len(overlaps), c, c + 1), 1, -apply(t, overlaps))
        self.t.write((0, c), column[:, None])
        for buffer, row in ((self.yh, y), (self.vh, v), (self.my_vh, a.line.pick(v))):
            buffer.write((c, 0), row.conj()[None])
        betas.write((0, j + 1), beta[None, None])

    def _product(self, a: Window, b: Window) -> Buffer:
        c = Buffer.zeros(b.buffer.array.shape, self.a.dtype)
        self.kernels.gemm(1, a, b, c.whole, beta=0)
        return c

    def apply(self, q: Rows | None) -> None:
        a, n, gemm, vh = self.a, self.a.shape[0], self.kernels.gemm, self.vh
        rows, cols = a.rows(self.first, n), span(self.first, n)
        # A -= Y V^H, and the same for Q
        tvh, y = self._product(self.t.whole.H, vh.whole), self.yh
        for x, stop in [(a, self.first), *([] if q is None else [(q, n)])]:
            gemm(1, tvh[:, cols], x[x.rows(0, stop), cols].H, y[:, x.rows(0, stop)], beta=0)
            gemm(-1, y.whole.H, vh[:, cols], x[:, cols])
        # A -= V T^H V^H A
        w = Buffer.zeros(vh.array.shape, a.dtype)
        gemm(1, self.my_vh[:, rows], a[rows, cols], w[:, cols], beta=0)
        w, tvh = Buffer(a.grid.sum(w.array)), self._product(self.t.whole, self.my_vh.whole)
        gemm(-1, tvh[:, rows].H, w[:, cols], a[rows, cols])


@phase("hessenberg")
def reduce(a: Rows, q: Rows | None, width: int, kernels: Kernels) -> None:
    """Overwrites A by H, whose subdiagonal is real, and multiplies q by Q."""
    n, steps = a.shape[0], ceil_div(a.shape[0] - 1, width)
    betas = Buffer.zeros((1, max(steps * width + 1, a.height)), jnp.finfo(a.dtype).dtype)

    def step(k: Index) -> None:
        panel = _Panel(a, k * width, width, kernels)
        vectors = panel.vh, panel.my_vh, panel.yh, panel.t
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
