"""Eigenpairs without the native kernels, and the scaled and generalized problems."""

import functools

import jax

from .._kernels import Kernels, scaling, spectra
from .._layout import Layout, Matrix
from . import Heevx, Trsm, divide_and_conquer, householder, tridiagonal
from .tiled import hermitian

_LARGEST_LEAF = 256


def in_one_stage(
    a: Matrix, kernels: Kernels, *, subset: tuple[int, int], vectors: bool, block: int, narrow: int
) -> tuple[jax.Array, Matrix | None]:
    """A `Heevx` in plain `lax`. It reduces in `narrow` tiles, and transforms back in wide ones."""
    grid, n, (lo, hi) = a.grid, a.shape[0], subset
    reflectors, tau, d, e = tridiagonal.reduce(a.cyclic(narrow), kernels)
    leaf = max(spectra.UNDIVIDED_ORDER, min(block, _LARGEST_LEAF))
    solve = functools.partial(divide_and_conquer.solve, largest_leaf=leaf)
    if not vectors:
        return grid.on_root(lambda d, e: solve(d, e).values, d, e[:-1])[lo:hi], None
    spectrum = grid.on_root(solve, d, e[:-1])
    columns = Layout.blocks((n, hi - lo), (1, grid.size))
    mine = divide_and_conquer.vectors(spectrum, lo + columns.lines(grid.rank())[1].indices())
    x = Matrix(mine, columns, grid).cyclic(block)
    x = x.with_local(x.local.astype(a.stored.dtype))
    x = householder.apply(reflectors.cyclic(block), tau, x, kernels, shift=1)
    return spectrum.values[lo:hi], x


def on_one_device(
    a: Matrix, *, subset: tuple[int, int], vectors: bool
) -> tuple[jax.Array, Matrix | None]:
    """A `Heevx` for a grid of one rank, by that device's library."""
    (lo, hi), (w, v) = subset, spectra.eigh(a.replicated().local)
    whole = Matrix.whole(v[:, lo:hi], a.grid)
    return w[lo:hi], whole.cyclic(a.layout.rows.block) if vectors else None


def scaled(a: Matrix, heevx: Heevx) -> tuple[jax.Array, Matrix | None]:
    """For a whole Hermitian matrix of any size. The values are NaN if it is not finite."""
    local, scale = scaling.normalized(a.local, a.grid.max)
    values, vectors = heevx(a.with_local(local))
    return values * scale, vectors


def generalized(
    a: Matrix, u: Matrix, heevx: Heevx, trsm: Trsm, back: Trsm
) -> tuple[jax.Array, Matrix | None]:
    """With B = U^H U, the eigenvectors of A v = w B v are U^-1 times those of U^-H A U^-1."""
    divide = functools.partial(trsm, u, lower=False, adjoint=True, unit=False)
    values, x = scaled(hermitian(divide(divide(a).H), "both", a.layout), heevx)
    return values, x and back(u, x, lower=False, adjoint=False, unit=False)
