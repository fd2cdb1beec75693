"""f(A) = V f(w) V^H for a Hermitian A, with derivatives that never divide by a gap of zero.

In A's eigenvectors, a tangent is multiplied by f's divided differences, and a second derivative
takes those of second order (Daleckii and Krein). The rules ignore the tangents of w and V. Only
third derivatives use those, and may be NaN where eigenvalues repeat.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from .. import _options
from .._jax.shardings import alike, per_column
from .._kernels.draws import generator
from .._kernels.scaling import power_of_two
from .differential import differential
from .divided_differences import Samples, second_order
from .eigh import Eigh
from .matmul import matmul
from .rearrange import hermitian
from .routine import add, jvp, under

type Arrays = Sequence[jax.Array]
type Tangents = Sequence[jax.Array | None]  # of A and then of the constants. None is zero.


def matrix_function(
    f: Callable[..., jax.Array],
    a: jax.Array,
    constants: Sequence[Any],
    shortcut: Callable[..., jax.Array] | None = None,
) -> jax.Array:
    """For the scalar function f(w, *constants), and the mean of a and a^H.

    Where no derivative is wanted, shortcut(a, *constants) may give the same.
    """
    return _of_matrix(_Function(f, _options.current(), shortcut), a, *constants)


@dataclasses.dataclass(frozen=True)
class _Function:
    """Its methods take a point: w, V, A and the constants."""

    f: Callable[..., jax.Array]
    options: _options.Options
    shortcut: Callable[..., jax.Array] | None

    def values(self, w: jax.Array, *constants: Any) -> jax.Array:
        return jnp.vectorize(lambda x: self.f(x, *constants))(w)

    def sampled(self, w: jax.Array, *constants: Any) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(lambda w: self.values(w, *constants), (w,), (jnp.ones_like(w),))

    def first(self, point: Arrays, tangents: Tangents) -> jax.Array:
        (w, v, _, *constants), (da, *dconstants) = point, tangents
        change = None
        if da is not None:
            f = Samples(w, *self.sampled(w, *constants), v)
            change = _times(v, f.first() * _projected(da, v))
        if _any(dconstants):
            dy = jvp(functools.partial(self.values, w), constants, dconstants)[1]
            change = add(change, v * per_column(dy, v))
        return _assembled(change, v)

    def second(self, point: Arrays, one: Tangents, other: Tangents) -> jax.Array:
        w, v, _, *constants = point
        x, y = (None if t[0] is None else _projected(t[0], v) for t in (one, other))
        inner = None
        if x is not None and y is not None:
            unit = _unit(w)
            sampled, (_, curvature) = jax.jvp(
                lambda t: jax.jvp(
                    lambda t: self.values(t * unit, *constants), (t,), (jnp.ones_like(t),)
                ),
                (w / unit,),
                (jnp.ones_like(w),),
            )
            f = Samples(w / unit, sampled[0], sampled[1], v)
            inner = second_order(f, curvature, x / unit[..., None], y / unit[..., None], _times)
        for z, (_, *dconstants) in ((x, other), (y, one)):
            if z is not None and _any(dconstants):
                inner = add(inner, self._differences_along(point, dconstants) * z)
        change = None if inner is None else _times(v, inner)
        if _any(one[1:]) and _any(other[1:]):

            def slope(*constants: Any) -> jax.Array:
                return jvp(functools.partial(self.values, w), constants, one[1:])[1]

            change = add(change, v * per_column(jvp(slope, constants, other[1:])[1], v))
        return _assembled(change, v)

    def _differences_along(self, point: Arrays, dconstants: Tangents) -> jax.Array:
        """The divided differences of f's derivative by its constants."""
        w, v, _, *constants = point

        def along(tangents: Tangents) -> Samples:
            y, slope = jvp(functools.partial(self.sampled, w), constants, tangents)[1]
            return Samples(w, y, slope, v)

        # The choice of formula must not depend on the tangents, in which the result is linear.
        straight: Any = True
        for i, c in enumerate(constants):
            if dconstants[i] is not None:
                probe = jnp.ones_like(c) + generator().random(c.shape).astype(c.dtype)
                f = along([probe if j == i else None for j in range(len(constants))])
                straight &= f.agrees(f.mean_slopes)
        return along(dconstants).first(straight)


def _unit(w: jax.Array) -> jax.Array:
    """1, unless the eigenvalues are so large or small that f's curvature could leave the range."""
    size = jax.lax.stop_gradient(power_of_two(abs(w).max(-1, keepdims=True, initial=0)))
    ordinary = abs(jnp.log2(size)) < jnp.finfo(w.dtype).maxexp // 4
    return jnp.where(ordinary | ~w.any(-1, keepdims=True), 1, size)


def _any(tangents: Tangents) -> bool:
    return any(t is not None for t in tangents)


def _times(a: jax.Array, b: jax.Array, adjoints: tuple[bool, bool] = (False, False)) -> jax.Array:
    """f may be complex where A is real."""
    dtype = jnp.result_type(a, b)
    return matmul(a.astype(dtype), b.astype(dtype), like=a, adjoints=adjoints)


def _projected(da: jax.Array, v: jax.Array) -> jax.Array:
    return _times(v, matmul(hermitian(alike(da, v)), v, like=v), (True, False))


def _assembled(scaled: Any, v: jax.Array) -> jax.Array:
    """scaled V^H"""
    return alike(_times(scaled, v, (False, True)), v)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _of_matrix(function: _Function, a: jax.Array, *constants: Any) -> jax.Array:
    if function.shortcut:
        with under(function.options):
            return function.shortcut(a, *constants)
    return _at(function, *_eigenpairs(function, a), a, *constants)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at(
    function: _Function, w: jax.Array, v: jax.Array, a: jax.Array, *constants: Any
) -> jax.Array:
    with under(function.options):
        return _assembled(v * per_column(function.values(w, *constants), v), v)


def _eigenpairs(function: _Function, a: jax.Array) -> Arrays:
    with under(function.options):
        return Eigh()(a)[:2]


def _differentiate(function: _Function, point: Arrays, tangents: Sequence[Any]) -> Any:
    result = _at(function, *point)
    moving = [i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]
    if not moving:
        return result, jnp.zeros_like(result)

    def spread(x: Arrays) -> Tangents:
        return list(map(dict(zip(moving, x, strict=True)).get, range(len(point) - 2)))

    def apply(point: Arrays, x: Arrays) -> Arrays:
        with under(function.options):
            return [function.first(point, spread(x))]

    def vary(point: Arrays, moved: Tangents, x: Arrays) -> Arrays:
        with under(function.options):
            return [function.second(point, spread(x), moved[2:])]

    return result, differential(apply, vary, point, [tangents[i] for i in moving])[0]


_of_matrix.defjvp(
    lambda function, xs, ts: _differentiate(function, [*_eigenpairs(function, xs[0]), *xs], ts),
    symbolic_zeros=True,
)
_at.defjvp(lambda function, xs, ts: _differentiate(function, xs, ts[2:]), symbolic_zeros=True)
