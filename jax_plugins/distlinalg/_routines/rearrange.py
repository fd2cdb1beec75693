"""Linear routines that move or mask entries, of which derivative rules are made.

JAX has them all, but on sharded matrices its own may gather, keep an n x n mask, or raise.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.resharding import spec_axes
from .._jax.shardings import matrix_axes, mesh_of
from .._layout import Matrix, redistribute
from .._plan import Algorithm, Axes, Planner, Problem, Shape, Traits
from .._plan.specs import default_spec
from .._providers import local
from .folding import fold, shared_dimensions, unfold
from .lowering import Site
from .masks import offsets
from .routine import Routine, Typed, Value


def adjoint(a: jax.Array, *, like: Any = None) -> jax.Array:
    """a^H, sharded as `like` is, or else as `flipped` says."""
    return Adjoint(flipped(a) if like is None else matrix_axes(like))(a)


def flipped(a: jax.Array) -> tuple[Axes, ...]:
    """The Explicit axes for a matrix of a's transposed shape: its long side stays sharded."""
    return matrix_axes(a) if a.shape[-1] == a.shape[-2] else matrix_axes(a)[::-1]


def triangle(a: jax.Array, *, lower: bool, diagonal: float = 1) -> jax.Array:
    """One triangle of a, with its diagonal scaled."""
    return Triangle(lower, diagonal)(a)


def hermitian(a: jax.Array, read: str = "both") -> jax.Array:
    """The Hermitian matrix of a's "lower" or "upper" triangle, or the mean of "both"."""
    half = a / 2 if read == "both" else triangle(a, lower=read == "lower", diagonal=0.5)
    return half + adjoint(half)


def submatrix(
    a: jax.Array, shape: tuple[int, int], corner: tuple[int, int] = (0, 0), *, like: Any = None
) -> jax.Array:
    """The part of a with this shape and corner, with zeros where it reaches outside."""
    if shape == a.shape[-2:] and corner == (0, 0):
        return a
    return Submatrix(shape, corner, matrix_axes(a if like is None else like))(a)


def permute(a: jax.Array, order: jax.Array, *, undo: bool = False) -> jax.Array:
    """Rows order[0], order[1], ... of a, or with `undo` the inverse of that."""
    return Permute(undo)(a, order[..., None])


class _Move(Routine[Value]):
    def traits(self, problem: Problem) -> Traits:
        return Traits(vote="none")


@dataclasses.dataclass(frozen=True)
class Adjoint(_Move):
    name = "adjoint"
    axes: tuple[Axes, ...] = ()

    def results(self, a: Any) -> Typed:
        return Typed(a.shape[:-3:-1], a.dtype, axes=self.axes)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        return local.adjoint

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        if plan.placement.layout(a[::-1]) == plan.placement.layout(a).T:
            return plan.step("tran", "in blocks", lambda a: a.H)
        # From blocks straight to blocks, a few ranks would have the only messages for each other.
        return plan.step("tran", "through tiles", lambda a: a.H.cyclic(plan.block))

    def adjoint(self, g: jax.Array, a: Any) -> Sequence[jax.Array]:
        return [adjoint(g, like=a)]


@dataclasses.dataclass(frozen=True)
class Reshard(_Move):
    """To these axes of rows and columns. Between some, XLA would gather the matrix, or abort."""

    name = "reshard"
    axes: tuple[Axes, ...]

    def results(self, a: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, axes=self.axes, exact=True)

    def traits(self, problem: Problem) -> Traits:
        return Traits(vote="none", exchanges=False)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        return lambda a: a

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        if plan.placement.layout_of(
            Typed(a, None, axes=self.axes, exact=True)
        ) == plan.placement.layout(a):
            return plan.step("gemr2d", "in place", lambda a: a)
        return plan.step("gemr2d", "through tiles", lambda a: a.cyclic(plan.block))

    def adjoint(self, g: jax.Array, a: Any) -> Sequence[jax.Array]:
        usual = spec_axes(default_spec(a.shape[-2:], mesh_of(a), uneven=True), 2)
        return [Reshard(matrix_axes(a) if mesh_of(a).explicit_axes else usual)(g)]


@dataclasses.dataclass(frozen=True)
class Triangle(Routine[Value]):
    name = "triangle"
    lower: bool
    diagonal: float

    def results(self, a: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, like=0)

    def compute(self, site: Site, a: jax.Array) -> jax.Array:
        depth = -offsets(a) if self.lower else offsets(a)
        rest = jnp.where(depth == 0, self.diagonal * a, 0) if self.diagonal else 0
        return jnp.where(depth > 0, a, rest)

    def adjoint(self, g: jax.Array, a: Any) -> Sequence[jax.Array]:
        return [self(g)]


@dataclasses.dataclass(frozen=True)
class Submatrix(_Move):
    name = "window"
    shape: tuple[int, int]
    corner: tuple[int, int]
    axes: tuple[Axes, ...]

    def results(self, a: Any) -> Typed:
        return Typed(self.shape, a.dtype, axes=self.axes)

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        edges = [
            (-c, new - old + c, 0) for c, old, new in zip(self.corner, a, self.shape, strict=True)
        ]
        return lambda a: lax.pad(a, a.dtype.type(0), [(0, 0, 0)] * (a.ndim - 2) + edges)

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        def cut(a: Matrix) -> Matrix:
            # Cut while in tiles: a small part may leave replicated, which must not gather all of a.
            layout = a.grid.cyclic(self.shape, plan.block)
            return redistribute(layout, a.cyclic(plan.block), corner=self.corner)

        return plan.step("gemr2d", "through tiles", cut)

    def adjoint(self, g: jax.Array, a: Any) -> Sequence[jax.Array]:
        return [submatrix(g, a.shape[-2:], (-self.corner[0], -self.corner[1]), like=a)]


@dataclasses.dataclass(frozen=True)
class Permute(_Move):
    """Its second operand is the order of the rows, as one column."""

    name, fixed_operands = "permute", 1
    undo: bool = False

    def results(self, a: Any, order: Any) -> Typed:
        return Typed(a.shape[-2:], a.dtype, (0, 1), like=0)

    def compute(self, site: Site, a: jax.Array, order: jax.Array) -> jax.Array:
        shared = shared_dimensions(order, a)
        order = jnp.argsort(order, axis=-2).astype(jnp.int32) if self.undo else order
        return unfold(site, site.run(self, fold(site, a, shared, -1), order), shared, -1, a)

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return lambda a, order: local.permute(a, order[..., 0])

    def distributed(self, plan: Planner, a: Shape, order: Shape) -> Algorithm:
        laswp = plan.permute(a)
        return lambda a, order: laswp(a, order.local[:, 0])

    def adjoint(self, g: jax.Array, a: Any, order: jax.Array) -> Sequence[jax.Array]:
        return [Permute(not self.undo)(g, order)]
