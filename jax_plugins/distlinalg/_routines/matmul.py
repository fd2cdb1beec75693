"""The matrix product. On sharded matrices JAX's own may gather an operand, or raise."""

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from .._algorithms import product
from .._jax.shardings import matrix_axes
from .._kernels import dot
from .._layout import Matrix
from .._plan import SMALL_ORDER, Algorithm, Axes, Planner, Problem, Shape, Traits, blocks, methods
from .._providers import local
from .folding import fold, shared_dimensions, unfold
from .lowering import Site
from .routine import Arrays, Routine, Tangents, Typed, Value, add, is_array


def matmul(
    a: jax.Array,
    b: jax.Array,
    *,
    like: Any,
    adjoints: tuple[bool, bool] = (False, False),
    summed: tuple[int, ...] = (),
) -> jax.Array:
    """op(a) op(b), sharded as `like` is, and summed over these batch dimensions."""
    return Matmul(adjoints, summed, matrix_axes(like))(a, b)


@dataclasses.dataclass(frozen=True)
class Matmul(Routine[Value]):
    name = "matmul"
    adjoints: tuple[bool, bool] = (False, False)
    summed: tuple[int, ...] = ()
    axes: tuple[Axes, ...] = ()
    exact: bool = False  # as in `Typed`

    @property
    def _outer(self) -> tuple[int, int]:
        """Which dimensions of a and of b the product keeps."""
        return -1 if self.adjoints[0] else -2, -2 if self.adjoints[1] else -1

    def results(self, a: Any, b: Any) -> Typed:
        shape = a.shape[self._outer[0]], b.shape[self._outer[1]]
        return Typed(shape, a.dtype, (0, 1), axes=self.axes, summed=self.summed, exact=self.exact)

    def compute(self, site: Site, a: jax.Array, b: jax.Array) -> jax.Array:
        (i, j), summed = self._outer, [a.ndim + d for d in self.summed]
        a_only, b_only = shared_dimensions(b, a), shared_dimensions(a, b)
        assert not set(summed) & set(a_only + b_only)
        left = fold(site, fold(site, a, a_only, i), summed, -3 - i)
        right = fold(site, fold(site, b, b_only, j), summed, -3 - j)
        c = site.run(self, left, right)
        rows = jax.ShapeDtypeStruct((*a.shape[:-2], a.shape[i], 0), a.dtype)
        cols = jax.ShapeDtypeStruct((*b.shape[:-2], 0, b.shape[j]), b.dtype)
        return unfold(site, unfold(site, c, a_only, -2, rows), b_only, -1, cols)

    def _flipped[T](self, flip: Any, *pair: T) -> list[T]:
        return [flip(x) if adjoint else x for x, adjoint in zip(pair, self.adjoints, strict=True)]

    def traits(self, problem: Problem) -> Traits:
        """An exchange would copy all three stacks."""
        return Traits(exchanges=max(problem.largest) <= SMALL_ORDER)

    def gain_alone(self, problem: Problem) -> str | None:
        return methods.FASTEST if methods.fused_product_pays(problem) else None

    def local(self, plan: Planner, *_: Shape) -> Algorithm:
        return plan.step(
            "gemm", "dot", lambda *xs: dot(*self._flipped(local.adjoint, *xs)), "jaxlib"
        )

    def distributed(self, plan: Planner, *shapes: Shape) -> Algorithm:
        """A, B and C come and go in blocks. One that is much the smallest travels whole."""
        a, b = self._flipped(lambda x: x.T, *map(plan.placement.layout, shapes))
        c, ranks = plan.placement.layout((a.shape[0], b.shape[1])), plan.placement.grid.size
        small_a, small_b, small_c = (
            ranks * math.prod(x.shape) <= math.prod(plan.problem.largest) for x in (a, b, c)
        )
        kernels = plan.kernels if methods.fused(plan.problem) else None
        by_small = partial(product.by_small, kernels=kernels)
        multiply: Algorithm
        if ranks == 1 and kernels:
            method, multiply = "on tensor cores", partial(product.inner, kernels=kernels)
        elif a.replicated and b.replicated:
            method, multiply = "A and B replicated", partial(product.outer, layout=c)
        elif c.replicated and b.replicated:
            method, multiply = "B and C replicated", product.apply
        elif c.replicated and a.replicated:
            method, multiply = "A and C replicated", partial(_mirrored, product.apply)
        elif a.rows.parts == c.rows.parts == ranks and small_b:
            method, multiply = "B replicated", by_small
        elif b.cols.parts == c.cols.parts == ranks and small_a:
            method, multiply = "A replicated", partial(_mirrored, by_small)
        elif a.cols.parts == b.rows.parts == ranks and small_c:
            method, multiply = "C replicated", partial(product.inner, kernels=kernels)
        else:
            method, plan.takes_stacks = "SUMMA", True
            c = plan.placement.layout_of(Typed(c.shape, None, axes=self.axes, exact=self.exact))
            width = blocks.panel_width(plan.placement)
            multiply = partial(product.summa, layout=c, width=width, kernels=plan.kernels)
        return plan.step("gemm", method, lambda *xs: multiply(*self._flipped(lambda x: x.H, *xs)))

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Value, Value]:
        (a, b), (da, db) = primals, tangents
        return self(a, b), add(
            None if da is None else self(da, b), None if db is None else self(a, db)
        )

    def adjoint(self, g: jax.Array, a: Any, b: Any) -> Sequence[jax.Array]:
        flip_a, flip_b = self.adjoints
        wanted = b if is_array(a) else a
        shared = tuple(d - g.ndim for d in shared_dimensions(wanted, g))
        if wanted is a:  # op(A)' = G op(B)^H
            pair, flips = ((b, g), (flip_b, True)) if flip_a else ((g, b), (False, not flip_b))
        else:  # op(B)' = op(A)^H G
            pair, flips = ((g, a), (True, flip_a)) if flip_b else ((a, g), (not flip_a, False))
        return [matmul(*pair, like=wanted, adjoints=flips, summed=shared)] * 2


def _mirrored(multiply: Algorithm, a: Matrix, b: Matrix) -> Matrix:
    return multiply(b.H, a.H).H
