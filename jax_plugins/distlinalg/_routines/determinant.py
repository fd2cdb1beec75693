"""The determinant, whose gradient is the matrix of cofactors at any rank.

That is det(A) A^-T where A is regular. For a general matrix, the smallest pivot of P A = L U is
first raised to the size of its column, and so is any that is zero, which makes U a regular V. Then
adj(U) follows from V^-1 with no division by those pivots.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.shardings import alike, broadcast_like, per_column, per_row
from .._kernels.failures import nan_where
from .cholesky import Cholesky
from .lowering import Site
from .lu import LU
from .masks import offsets
from .matmul import matmul
from .rearrange import Permute, adjoint
from .routine import Arrays, Routine, Tangents, Typed, Value, jvp
from .system import GeneralSystem, PositiveSystem
from .triangular import Substitute


class Determinant(NamedTuple):
    value: Value
    cofactors: Value = None  # adj(A)^H / unit. In its own size, parts of it could underflow.
    unit: Value = None
    x: Value = None  # B = A + x y^T is regular if A's rank is at least n - 1,
    y: Value = None
    ratio: Value = None  # and this is det A / det B


@dataclasses.dataclass(frozen=True)
class Det(Routine[Determinant]):
    name = "det"
    positive: bool = False
    gradient: bool = False

    def results(self, a: Any) -> Determinant:
        matrix, vector = Typed(a.shape[-2:], a.dtype, like=0), Typed(a.shape[-1:], a.dtype)
        number = Typed((), a.dtype)
        more = matrix, Typed((), jnp.finfo(a.dtype).dtype), vector, vector, number
        return Determinant(number, *more[: 2 if self.positive else None] * self.gradient)

    def compute(self, site: Site, a: jax.Array) -> Determinant:
        if a.size == 0:
            return jax.tree.map(
                lambda x: jnp.ones(a.shape[:-2] + x.shape, x.dtype), self.results(a)
            )
        if self.positive:
            return _by_cholesky(site, a, self.gradient)
        if self.gradient:
            return _with_cofactors(site, a)
        found = site.run(GeneralSystem(determinant=True), a)
        return Determinant(found.sign * jnp.exp(found.logdet))

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Determinant, Determinant]:
        results = value, cofactors, *constants = Det(self.positive, gradient=True)(*primals)
        da = alike(tangents[0], cofactors)
        slope = results.unit * (cofactors.conj() * broadcast_like(da, cofactors)).sum((-2, -1))
        if not self.gradient:
            return Determinant(value), Determinant(slope)
        formula: Any = _positive_cofactors if self.positive else _cofactors
        fixed = [x for x in constants if x is not None]
        bend = jvp(formula, [*primals, *fixed], [da, *[None] * len(fixed)])[1]
        return results, Determinant(slope, bend)


def _by_cholesky(site: Site, a: jax.Array, gradient: bool) -> Determinant:
    found = PositiveSystem(inverse_adjoint=gradient, determinant=True).compute(site, a)
    value, bound = found.sign * jnp.exp(found.logdet), -math.log(4 * jnp.finfo(a.dtype).tiny)
    if not gradient:
        return Determinant(value)
    log_unit = found.logdet.clip(-bound, bound)
    cofactors = found.inverse_adjoint * jnp.exp(found.logdet - log_unit)[..., None, None]
    return Determinant(value, cofactors, jnp.exp(log_unit))


def _positive_cofactors(a: jax.Array, unit: jax.Array) -> jax.Array:
    """adj(A)^H / unit, from A = U^H N U with a fixed U that makes N the identity.

    The terms of its derivative cancel if one eigenvalue is tiny. In N they do so before U^-1
    magnifies their rounding.
    """
    fixed = lax.stop_gradient(a)
    u = Cholesky("upper", lower=False)(fixed).factor

    def both_sides(x: jax.Array, flip: bool) -> jax.Array:
        for _ in range(2):
            x = adjoint(Substitute(lower=False, adjoints=(flip,))(u, x))
        return x

    index = jnp.arange(a.shape[-1])
    identity = per_row(index, a) == per_column(index, a)
    found = GeneralSystem(inverse_adjoint=True, determinant=True)(
        identity + both_sides(a - fixed, True)
    )
    logdet = 2 * jnp.log(jnp.where(identity, u.real, 0).sum(-1)).sum(-1)
    scale = found.sign.conj() * jnp.exp(found.logdet + (logdet - jnp.log(unit)))
    return both_sides(scale[..., None, None] * found.inverse_adjoint, False)


def _product(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Along the last axis, as a factor and a power of 2 that is a normal number."""
    fractions, exponents = jnp.frexp(abs(x))  # The logarithm of a huge number has lost digits.
    bits, limits = jnp.log2(fractions).sum(-1), jnp.finfo(x.dtype)
    whole = jnp.where(jnp.isfinite(bits), jnp.round(bits), 0)
    exponent = exponents.sum(-1) + whole.astype(exponents.dtype)
    bounded = exponent.clip(limits.minexp + 2, limits.maxexp - 2)
    factor = jnp.sign(x).prod(-1) * jnp.ldexp(jnp.exp2(bits - whole), exponent - bounded)
    return factor, jnp.ldexp(jnp.ones_like(bits), bounded)


def _with_cofactors(site: Site, a: jax.Array) -> Determinant:
    lu, swaps, _ = site.run(LU(), a)
    depth, index = offsets(lu), jnp.arange(a.shape[-1], dtype=jnp.int32)
    pivots = jnp.where(depth == 0, lu, 0).sum(-1)
    parity = 1 - 2 * ((swaps != index).sum(-1) % 2)
    value, order = (
        parity * jnp.multiply(*_product(pivots)),
        lax.linalg.lu_pivots_to_permutation(swaps, len(index)),
    )

    heights = jnp.where(depth >= 0, abs(lu), 0).max(-2)
    largest = heights.max(-1, keepdims=True)
    heights = jnp.where(heights > 0, heights, jnp.where(largest > 0, largest, 1))
    weakest = index == (abs(pivots) / heights).argmin(-1, keepdims=True)
    raised = weakest | (pivots == 0)
    v = jnp.where((depth == 0) & raised[..., None], heights[..., None], lu)
    identity = alike((depth == 0).astype(a.dtype), v)
    # z(i, j) is the conjugate of V^-1(j, i).
    z = Substitute(lower=False, adjoints=(True,)).compute(site, v, identity)

    # With one raised pivot p at k, adj(U) is p V^-1 + (1 - p / V(k, k)) r l, times the other
    # pivots, where r and l are column and row k of V(k, k) V^-1. With several, all zero, r is the
    # first one's and l the last one's, and each entry of V^-1 that joins two in turn is a factor.
    count = jnp.cumsum(raised, -1, jnp.int32)
    first, last = (heights * (raised & (count == c)) for c in (1, count[..., -1:]))
    joined = (
        raised[..., None] & raised[..., None, :] & (count[..., None] == count[..., None, :] + 1)
    )
    joints = jnp.where(joined, z * heights[..., None] * heights[..., None, :], 0).sum(-1).conj()
    factors = jnp.where(raised, jnp.where(count > 1, joints, 1), pivots)
    p, share = (jnp.where(weakest, x, 0).sum(-1, keepdims=True) for x in (pivots, pivots / heights))
    right, left = (z * first[..., None]).sum(-2), (z * last[..., None, :]).sum(-1)
    y = p.conj()[..., None] * z + ((1 - share.conj()) * left)[..., None] * right[..., None, :]

    # adj(A)^H = det(P) P^T L^-H adj(U)^H
    y = Substitute(lower=True, adjoints=(True,), unit=True).compute(site, lu, y)
    scale, unit = _product(factors)
    scale *= parity
    cofactors = scale.conj()[..., None, None] * Permute(undo=True).compute(
        site, y, order[..., None]
    )
    cofactors = jnp.where((scale == 0)[..., None, None], 0, cofactors)

    cofactors = nan_where(jnp.isnan(value), cofactors)
    return Determinant(
        value, cofactors, unit, *_regularizer(lu, order, pivots, cofactors, heights.max(-1))
    )


def _regularizer(
    lu: jax.Array, order: jax.Array, pivots: jax.Array, cofactors: jax.Array, largest: jax.Array
) -> list[jax.Array]:
    """x, y and the ratio. x y^T raises the smallest pivot to about the next, and keeps all else.

    Where several are zero, it has one entry instead, at A's largest cofactor.
    """
    index, sizes = jnp.arange(pivots.shape[-1]), abs(cofactors)
    others = jnp.sort(abs(pivots))[..., 1:]
    size = jnp.minimum(jnp.where(others > 0, others, jnp.inf).min(-1, initial=jnp.inf), largest)
    smallest = index == abs(pivots).argmin(-1, keepdims=True)
    pivot = jnp.where(smallest, pivots, 0).sum(-1)
    added = size * (jnp.sign(pivot) + (pivot == 0))
    of_l = jnp.where((offsets(lu) < 0) & smallest[..., None, :], lu, 0).sum(-1) + smallest
    of_l = jnp.take_along_axis(of_l, jnp.argsort(order), -1)

    row = index == sizes.max(-1).argmax(-1, keepdims=True)
    column = index == jnp.where(row[..., None], sizes, 0).sum(-2).argmax(-1, keepdims=True)
    several = (pivots == 0).sum(-1, keepdims=True) > 1
    x, y = jnp.where(several, row, of_l), jnp.where(several, column, smallest)
    return [added[..., None] * x, y.astype(lu.dtype), pivot / (pivot + added)]


def _cofactors(
    a: jax.Array, unit: jax.Array, x: jax.Array, y: jax.Array, ratio: jax.Array
) -> jax.Array:
    """adj(A)^H / unit by Sherman and Morrison, from B = A + x y^T. NaN below rank n - 1."""
    b = a + per_row(x, a) * per_column(y, a)
    found = GeneralSystem(inverse_adjoint=True, determinant=True)(b)
    sign, logdet, z = found.sign, found.logdet, found.inverse_adjoint
    zy = matmul(z, y[..., None], like=((), ()))[..., 0]
    xz = matmul(x[..., None], z, like=((), ()), adjoints=(True, False))[..., 0, :]
    # 1 - x^H z y, whose value would cancel.
    form = (xz * y).sum(-1)
    rest = (ratio.conj() - (form - lax.stop_gradient(form)))[..., None, None]
    scale = (sign.conj() * jnp.exp(logdet - jnp.log(unit)))[..., None, None]
    return scale * (rest * z + per_row(zy, z) * per_column(xz, z))
