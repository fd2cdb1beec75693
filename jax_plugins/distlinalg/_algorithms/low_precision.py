"""Single-precision factorizations on tensor cores, which serve only to precondition a solve."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.fusion import item, update_in_dim
from .._kernels import Buffer, NativeKernels, Window
from .._layout import Index, Matrix, Tiling
from . import cholesky, grading, lu, triangular
from .tiled import Tiled, pad_diagonal

# Up to this condition number, a tile's inverse is as good as a solve with it.
_TAME = 3
# One term errs by about 2^-13 of a row's square, which must stay well below the least pivot's.
_MOST_GROWTH = 64


class Factors(NamedTuple):
    tiles: Matrix
    order: Any = None  # of LU's rows


def single(dtype: Any) -> str:
    return "complex64" if jnp.issubdtype(dtype, jnp.complexfloating) else "float32"


@dataclasses.dataclass(frozen=True)
class Preconditioner:
    tiling: Tiling
    exact: NativeKernels

    hermitian = False
    # The largest `forecast.pivot_fall` for which one term is the best choice, and three are of use.
    most_fall = 22.0, 22.0

    def entered(self, a: Matrix, order: Any = None) -> Factors:
        return Factors(pad_diagonal(self.tiling.enter(a)), order)

    def factor(self, a: Matrix, terms: Index) -> tuple[Factors, jax.Array, Index]:
        """For a matrix in blocks. Also gives the row where it broke down, and the fewest terms."""
        raise NotImplementedError

    def solve(self, factors: Factors, b: Matrix, *, adjoint: bool) -> Matrix:
        """For a few replicated columns."""
        raise NotImplementedError


class _Rows:
    """A `cholesky.Inexact` that gives each tile row as many terms as it needs.

    A kernel matrix has a few large eigenvalues above a floor of noise. Its first rows cancel those,
    and need three terms. The rest of it does with one.
    """

    def __init__(self, exact: NativeKernels, terms: Index, count: int):
        self.exact, self.terms = exact, Buffer(jnp.full(count, terms, jnp.int32))

    def kernels(self, k: Index) -> NativeKernels:
        return dataclasses.replace(self.exact, terms=item(self.terms.array, jnp.maximum(k, 0)))

    def divide(self, a: Tiled, k: Index, diagonal: Window, sound: jax.Array) -> None:
        """Also leaves the diagonal tile inverted."""
        held = a.diagonal_panel(k, lambda x: x) if diagonal.buffer is a else diagonal.buffer
        u_kk, inverse = jnp.triu(held.array), Buffer(jnp.eye(a.rows.block, dtype=a.dtype))
        self.exact.trsm(Buffer(u_kk).whole, inverse.whole)
        squares = abs(u_kk) ** 2
        pivots, sums = squares.diagonal(), squares.sum(1)
        # The rest of a row is taken to be like its part in this tile.
        growth = (pivots + (sums - pivots) * (a.rows.tiles - k)).max() / pivots.min()
        steep = a.grid.max(jnp.where(a.rows.owns(k), growth, 0)) > _MOST_GROWTH
        terms = jnp.where(steep, 3, item(self.terms.array, k))
        self.terms.array = update_in_dim(self.terms.array, terms[None], k, 0)

        # Only a GPU gains by the product, and only there may it overwrite its own factor.
        tame = jnp.sqrt(sums.sum()) * jnp.linalg.norm(inverse.array) <= _TAME * len(u_kk)
        tame &= (terms == 1) & self.exact.on_gpu
        by_product, by_solve = (a.cols.after(k).when(sound & c) for c in (tame, ~tame))
        here, kernels = a.rows.at(k), self.kernels(k)
        # Most of a tame inverse is a multiple of the identity, whose part need not be rounded.
        shift, row = inverse.array.diagonal().real.mean(), a[here, by_product]
        rest = Buffer(inverse.array - shift * jnp.eye(len(u_kk), dtype=a.dtype))
        kernels.gemm(1, rest.whole.H, row, row, beta=shift)
        kernels.trsm(diagonal.H, a[here, by_solve])
        kernels.copy(inverse.whole, a[here, a.cols.at(k)])


class ByCholesky(Preconditioner):
    hermitian, most_fall = True, (4.2, 9.5)

    def factor(self, a: Matrix, terms: Index) -> tuple[Factors, jax.Array, Index]:
        matrix = self.entered(a).tiles
        rows = _Rows(self.exact, terms, matrix.layout.rows.tiles)
        u, info = cholesky.factor(matrix, self.exact, rows)
        # Only the rows before a breakdown have had a part in it.
        used = (jnp.arange(len(rows.terms.array)) + 1) * u.layout.rows.block < jnp.where(
            info > 0, info, a.shape[0]
        )
        return Factors(u), info, jnp.where(used, rows.terms.array, 3).min()

    def solve(self, factors: Factors, b: Matrix, *, adjoint: bool) -> Matrix:
        kinds = {"lower": False, "unit": False, "inverted": True}
        for flip in (True, False):
            b = triangular.solve_narrow(factors.tiles, b, self.exact, adjoint=flip, **kinds)
        return b


def pivot_before_breakdown(factors: Factors, info: jax.Array) -> jax.Array:
    """`ByCholesky`'s least pivot until shortly before row `info`, or 0 if that is not known."""
    u = factors.tiles
    # Only the tiles before that row's are whole, and those are inverted.
    seen = jnp.minimum(info - 1 - (info - 1) % u.layout.rows.block, info - info // 10)
    inverses = (u.H if u.adjoint else u).diagonal().real
    worst = jnp.where(jnp.arange(len(inverses)) < seen, inverses, 0).max()
    return jnp.where(3 * seen > 2 * info, worst**-2, 0)


class ByLU(Preconditioner):
    def factor(self, a: Matrix, terms: Index) -> tuple[Factors, jax.Array, Index]:
        kernels = dataclasses.replace(self.exact, terms=terms)
        factors, pivots = lu.factor(self.entered(a).tiles, kernels)
        order = lax.linalg.lu_pivots_to_permutation(pivots, a.shape[0])
        return Factors(factors, order), jnp.int32(0), terms

    def solve(self, factors: Factors, b: Matrix, *, adjoint: bool) -> Matrix:
        tiles, order = factors
        b = b if adjoint else b.with_local(b.local[order])
        for lower in (not adjoint, adjoint):
            b = triangular.solve_narrow(
                tiles, b, self.exact, lower=lower, adjoint=adjoint, unit=lower
            )
        return b.with_local(b.local[grading.inverse(order)]) if adjoint else b
