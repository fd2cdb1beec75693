"""The linear operations that derivative rules are made of.

JAX has them all, but on sharded matrices its own may gather an operand, keep an n x n mask, or
raise on Explicit axes.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._plan import Axes
from .define import Operation, Result, add
from .lowering import Site, fold, shared_dimensions, unfold
from .masks import offsets
from .shardings import axes_of


def _axes(like: Any) -> tuple[Axes, ...]:
    """The Explicit axes on the rows and columns of an array or a type."""
    return axes_of(jax.typeof(like) if isinstance(like, jax.Array) else like)[-2:]


def matmul(
    a: jax.Array,
    b: jax.Array,
    *,
    like: Any,
    adjoints: tuple[bool, bool] = (False, False),
    summed: tuple[int, ...] = (),
) -> jax.Array:
    """op(a) op(b), sharded as `like` is, and summed over these batch dimensions."""
    return _matmul(a, b, adjoints=adjoints, summed=summed, axes=_axes(like))[0]


def _outer_axes(adjoints: tuple[bool, bool]) -> tuple[int, int]:
    """Which dimensions of a and of b the product keeps."""
    return -1 if adjoints[0] else -2, -2 if adjoints[1] else -1


def _matmul_results(a: Any, b: Any, *, adjoints: Any, summed: Any, axes: Any) -> list[Result]:
    i, j = _outer_axes(adjoints)
    return [Result((a.shape[i], b.shape[j]), a.dtype, (0, 1), axes=axes, summed=summed)]


def _multiply(
    site: Site, a: jax.Array, b: jax.Array, *, adjoints: Any, summed: Any, axes: Any
) -> list[jax.Array]:
    i, j = _outer_axes(adjoints)
    summed = [a.ndim + d for d in summed]
    a_only, b_only = shared_dimensions(b, a), shared_dimensions(a, b)
    assert not set(summed) & set(a_only + b_only)
    left = fold(fold(a, a_only, i), summed, -3 - i)
    right = fold(fold(b, b_only, j), summed, -3 - j)
    result = (left.shape[i], right.shape[j]), a.dtype
    (c,) = site.run("multiply", [left, right], [result], adjoints=adjoints)
    rows = jax.ShapeDtypeStruct((*a.shape[:-2], a.shape[i], 0), a.dtype)
    cols = jax.ShapeDtypeStruct((*b.shape[:-2], 0, b.shape[j]), b.dtype)
    return [unfold(unfold(c, a_only, -2, rows), b_only, -1, cols)]


_matmul = Operation("matmul", _matmul_results, _multiply)


@_matmul.derivative
def _(primals: Sequence[jax.Array], tangents: Sequence[Any], **bound: Any) -> Any:
    (a, b), (da, db) = primals, tangents
    left = None if da is None else _matmul(da, b, **bound)[0]
    right = None if db is None else _matmul(a, db, **bound)[0]
    return _matmul(a, b, **bound), [add(left, right)]


@_matmul.adjoint
def _(g: jax.Array, a: Any, b: Any, *, adjoints: Any, summed: Any, axes: Any) -> jax.Array:
    flip_a, flip_b = adjoints
    wanted = b if isinstance(a, jax.Array) else a
    shared = tuple(d - g.ndim for d in shared_dimensions(wanted, g))
    if wanted is a:  # op(A)' = G op(B)^H
        pair, flips = ((b, g), (flip_b, True)) if flip_a else ((g, b), (False, not flip_b))
    else:  # op(B)' = op(A)^H G
        pair, flips = ((g, a), (True, flip_a)) if flip_b else ((a, g), (not flip_a, False))
    return matmul(*pair, like=wanted, adjoints=flips, summed=shared)


def adjoint(a: jax.Array, *, like: Any = None) -> jax.Array:
    """a^H, sharded as `like` is, or else as a is."""
    return _adjoint(a, axes=_axes(a if like is None else like))[0]


_adjoint = Operation(
    "adjoint",
    lambda a, *, axes: [Result(a.shape[:-3:-1], a.dtype, (0,), axes=axes)],
    lambda site, a, *, axes: site.run("adjoint", [a], [(a.shape[:-3:-1], a.dtype)]),
)
_adjoint.linear()
_adjoint.adjoint(lambda g, a, *, axes: adjoint(g, like=a))


def triangle(a: jax.Array, *, lower: bool, diagonal: float = 1) -> jax.Array:
    """One triangle of a, with its diagonal scaled."""
    return _triangle(a, lower=lower, diagonal=diagonal)[0]


def _mask(site: Site, a: jax.Array, *, lower: bool, diagonal: float) -> list[jax.Array]:
    depth = -offsets(a) if lower else offsets(a)
    return [jnp.where(depth > 0, a, jnp.where(depth == 0, diagonal * a, 0) if diagonal else 0)]


_triangle = Operation("triangle", lambda a, **_: [Result(a.shape[-2:], a.dtype, (0,), 0)], _mask)
_triangle.linear()
_triangle.adjoint(lambda g, a, **bound: triangle(g, **bound))
