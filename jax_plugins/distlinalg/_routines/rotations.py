"""First derivatives of eigenvectors and singular vectors, where their values may repeat.

The vectors turn by the angles M(i, j) / (w(j) - w(i)), where M is the tangent in their own basis.
Tied vectors are taken not to turn among themselves. That is right for a function of their span, and
drops a part of any other derivative, so this one linear step sees the tangents of both the values
and the vectors, and gives NaN if what it drops matters.

Forward, it cannot know what follows. If the tangent splits a cluster, the vectors' tangents serve
for its span, and those of its values are NaN, which spoils all that uses both. Backward, the
cotangents tell: a loss depends on a pair's span alone if it is indifferent to their angle and has
the same slope in both values.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from .._jax.shardings import broadcast_like
from .._kernels.failures import nan_where
from .._kernels.scaling import magnitudes
from .clusters import Pairs, quotient, resolution
from .lowering import Site
from .masks import whole_batch
from .rearrange import Adjoint
from .routine import Arrays, Routine, Typed, Value, instantiated, is_array

type Family = tuple[jax.Array, jax.Array, jax.Array]  # of pairs: denominators, tied, close


def rotations(
    pairs: Pairs, slopes: jax.Array, *parts: jax.Array, phases: bool = False
) -> list[jax.Array]:
    """The values' tangents, and for each part of M the angles by which it turns the vectors.

    The Hermitian part is divided by the gaps. For singular values the skew-Hermitian part follows,
    which is divided by their sums. With `phases`, even one zero among them leaves a vector open.
    """
    families = _families(pairs, len(parts), phases)
    angles = [
        x / jnp.where(tied | (gaps == 0), 1, gaps)
        for x, (gaps, tied, _) in zip(parts, families, strict=True)
    ]
    *angles, column = _DropTies(phases)(*angles, slopes[..., None], pairs.table)
    return [column[..., 0], *angles]


def _families(pairs: Pairs, count: int, phases: bool) -> list[Family]:
    """A singular value s is also an eigenvalue -s, of [[0, A], [A^H, 0]]."""
    if count == 1:
        return [(pairs.gaps, pairs.tied, pairs.close)]
    sums, counted = pairs.combine(jnp.add, pairs.values), ~pairs.diagonal | phases
    opposite = sums, counted & (sums == 0), counted & (sums <= pairs.uncertainty)
    return [(pairs.gaps, pairs.tied, pairs.close), opposite]


def _largest(*matrices: jax.Array) -> jax.Array:
    """A unit for each problem, in which squares do not overflow."""
    size = sum(magnitudes(x).max((-2, -1), keepdims=True, initial=0) for x in matrices)
    return jnp.where(size > 0, size, 1)


def _squares(*matrices: jax.Array, unit: jax.Array, axis: Any = (-2, -1)) -> jax.Array:
    squares = ((magnitudes(x) / unit) ** 2 for x in matrices)
    return jnp.asarray(sum(x.sum(axis, keepdims=True) for x in squares))


def _forward(*operands: jax.Array, phases: bool, checked: bool) -> list[jax.Array]:
    *angles, slopes, table = whole_batch(operands)
    pairs = Pairs(table, angles[0])
    kept, tangent, dropped = [], [], []
    for x, (gaps, tied, _) in zip(angles, _families(pairs, len(angles), phases), strict=True):
        kept.append(jnp.where(tied | (gaps == 0), 0, x))
        tangent.append(x * jnp.where(tied | (gaps == 0), 1, gaps))
        # A large matrix in single precision has a few ties by chance, but hardly exact ones.
        dropped.append(jnp.where(tied, x * jnp.where(gaps == 0, 64, 1), 0))
    unit = _largest(*tangent)
    split = _squares(*dropped, unit=unit, axis=-1) > 16 * pairs.eps * _squares(*tangent, unit=unit)
    return [*kept, jnp.where(split & checked, jnp.nan, slopes)]


def _backward(site: Site, *operands: jax.Array, phases: bool) -> list[jax.Array]:
    *gs, column, table = whole_batch(operands)
    pairs, slopes = Pairs(table, gs[0]), column[..., 0]
    unit = _largest(*gs)
    norms = (unit * jnp.sqrt(_squares(*gs, unit=unit, axis=-2)))[..., 0, :]
    size = pairs.combine(jnp.add, norms)
    # The rounding of a slope that should be zero is still small beside this.
    steepest = abs(column).max(-2, keepdims=True, initial=0) + size / _largest(table[..., :1])

    results, gradient, errors, undefined = [], [column], [], False
    families, changes = _families(pairs, len(gs), phases), (jnp.subtract, jnp.add)
    for g, (gaps, tied, close), change in zip(gs, families, changes, strict=False):
        torque = (g - site.run(Adjoint(), g)) / 2
        unequal = abs(pairs.combine(change, slopes))
        noise = size * jnp.where(tied, pairs.eps**0.5, resolution(table.dtype) / 8)
        spanned = close & (magnitudes(torque) <= noise) & (unequal <= pairs.eps**0.5 * steepest)
        results.append(jnp.where(tied | spanned | (gaps == 0), 0, torque))
        gradient.append(quotient(results[-1], gaps, gaps != 0))
        # What a tie drops, and what rounding does to a quotient that is kept.
        lost = quotient(jnp.where(tied, magnitudes(torque), pairs.eps * size), abs(gaps), gaps != 0)
        errors.append(jnp.where(close & ~spanned, lost + tied * unequal, 0))
        undefined |= (tied & ~spanned & (gaps == 0)).any((-2, -1))
    unit = _largest(*gradient)
    inexact = _squares(*errors, unit=unit) > 16 * pairs.eps * _squares(*gradient, unit=unit)
    return [nan_where(undefined | inexact[..., 0, 0], x) for x in (*results, column)]


class _Masking(Routine[Sequence[Value]]):
    """Linear in all its operands but the last, with a result like each of them."""

    fixed_operands = 1

    def results(self, *operands: Any) -> list[Typed]:
        every = tuple(range(len(operands)))
        return [Typed(x.shape[-2:], x.dtype, every, like=i) for i, x in enumerate(operands[:-1])]


@dataclasses.dataclass(frozen=True)
class _DropTies(_Masking):
    name = "drop_ties"
    phases: bool
    checked: bool = True

    def compute(self, site: Site, *operands: jax.Array) -> Arrays:
        return _forward(*operands, phases=self.phases, checked=self.checked)

    def for_last_result(self) -> "_DropTies":
        return _DropTies(self.phases, checked=False)

    def adjoint(self, gs: Sequence[Any], *operands: Any) -> Sequence[Any]:
        if not any(map(is_array, gs[:-1])):  # A loss of the values gets a subgradient, as in JAX.
            return gs
        return _CheckTies(self.phases)(*map(instantiated, gs), operands[-1])


@dataclasses.dataclass(frozen=True)
class _CheckTies(_Masking):
    name = "check_ties"
    phases: bool

    def compute(self, site: Site, *operands: jax.Array) -> Arrays:
        return _backward(site, *operands, phases=self.phases)

    def adjoint(self, gs: Sequence[Any], *operands: Any) -> Sequence[Any]:
        return _DropTies(self.phases)(*map(instantiated, gs), operands[-1])


class _UnlessDivided(_Masking):
    name = "unless_divided"

    def compute(self, site: Site, x: jax.Array, zero: jax.Array) -> Arrays:
        return [jnp.where((zero > 0) & (x != 0), jnp.nan, x)]

    def adjoint(self, gs: Sequence[Any], x: Any, zero: jax.Array) -> Sequence[Any]:
        return self(*gs, zero)


def divide_columns(x: jax.Array, by: jax.Array) -> jax.Array:
    """x / by, for a row `by`, where 0 / 0 is 0 and anything else over 0 is NaN, both ways."""
    zero = (by == 0).astype(by.dtype)
    return _UnlessDivided()(x / broadcast_like(by + zero, x), zero)[0]
