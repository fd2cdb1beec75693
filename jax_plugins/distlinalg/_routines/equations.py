"""Sylvester's and Lyapunov's equations, by the Schur forms of their matrices."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .._jax.buffers import after, full, materialized
from .._jax.fusion import largest
from .._jax.shardings import broadcast_like, vary_alike
from .._kernels.noise import noise
from .._kernels.scaling import magnitudes, power_of_two
from . import balance, schur_forms
from .implicit import on_diagonal, solution
from .lowering import Site, zeros
from .masks import finite_or_nan, matvec, whole_batch
from .matmul import Matmul, matmul
from .polynomials import norm
from .rearrange import Adjoint
from .routine import Arrays, Routine, Typed, Value
from .schur import Schur, complex_type
from .sylvester import Sylvester, tags

_PROBES = 4
_MOST_STEPS = 13 + _PROBES
_DOUBT = 0.1  # a last correction, relative to X, from which X is not to be trusted
_CLEAR = 1e-3  # and one to which rounding hardly ever cancels a singular equation's
_START, _CHECK, _PROBE, _REFINE, _DONE = range(5)


class _Side(NamedTuple):
    t: Value
    z: Value
    d: Value  # The matrix is D Z T Z^H D^-1.
    values: Value  # the eigenvalues
    errors: Value  # how far rounding may have moved them


@dataclasses.dataclass(frozen=True)
class _Prepare(Routine[_Side]):
    """It also takes the size of the equation's other term, below which balancing gains nothing."""

    name = "schur"
    triangular: bool
    # A Schur form keeps small rows better than small columns, which are B's in a stiff equation.
    by_adjoint: bool = False

    def results(self, a: Any, beside: Any) -> _Side:
        n, (t, z, _) = a.shape[-1], Schur(triangular=self.triangular).results(a)
        real = Typed((n,), jnp.finfo(a.dtype).dtype)
        return _Side(t, z, real, Typed((n,), complex_type(a.dtype)), real)

    def compute(self, site: Site, a: jax.Array, beside: jax.Array) -> _Side:
        if a.size == 0:
            return zeros(self.results(a, beside), a, beside)
        if self.by_adjoint:
            t, z, d, values, errors = _Prepare(self.triangular).compute(
                site, site.run(Adjoint(), a), beside
            )
            t, z = schur_forms.mirrored(site, t), jnp.flip(z, -1)
            return materialized(_Side(t, z, 1 / d, values.conj()[..., ::-1], errors[..., ::-1]))
        d = balance.scales(a, for_norm=True, beside=beside[..., 0])
        reduce = Schur(triangular=self.triangular, banded=True, by_size=True)
        t, z, band = materialized(reduce.compute(site, balance.scaled(a, d)))
        errors = 4 * schur_forms.rounding(site, balance.scaled(a, after(d, t, z)), t, z).level
        # All at once, so that nothing else begins while this holds its products.
        return materialized(_Side(t, z, d, schur_forms.eigenvalues(band), errors))


class _Steps(NamedTuple):
    x: jax.Array
    stage: jax.Array
    last: jax.Array  # the size of the last correction
    turn: jax.Array


def _first_that_holds(*rules: tuple[jax.Array, Any, Any]) -> tuple[jax.Array, jax.Array]:
    """From (condition, stage, last), the next stage and size. If none holds, X is accepted."""
    conditions, stages, sizes = map(list, zip(*rules, strict=True))
    return jnp.select(conditions, stages, _DONE).astype(jnp.int32), jnp.select(conditions, sizes)


def _unit(sizes: jax.Array) -> jax.Array:
    return power_of_two(largest(sizes, -2, -1))[..., None, None]


def _error(a: jax.Array, seed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The two vectors of a random one."""
    n = a.shape[-1]
    u, v = (noise(jnp.arange(n), jnp.int32(k), seed, a.dtype) for k in range(2))
    return u * (n**0.5 * jnp.finfo(a.dtype).eps * _unit(magnitudes(a))[..., 0]), v


@dataclasses.dataclass(frozen=True)
class _Solve(Routine[Value]):
    """From C, and for each side its matrix, T, Z and D as a column, X as `Sylvester` defines it.

    D magnifies the rounding of the balanced solution, unless C has the same scales. So wherever
    D is not 1, X is refined while that halves its corrections.

    An X that dwarfs C is checked by its correction: the eigenvalues' errors are known only if they
    are well conditioned, and may yet close a gap. But the residual's own rounding can cause a far
    larger one than the Schur forms do, as in a filter's companion form. So such an X is refined
    only if a probe, which is a random change of A and B, moves it as far.
    """

    name, fixed_operands = "equation", 8
    discrete: bool
    adjoints: tuple[bool, bool]

    def results(self, c: Any, *_: Any) -> Typed:
        return Typed(c.shape[-2:], c.dtype, tuple(range(9)), like=0)

    def compute(self, site: Site, c: jax.Array, *sides: jax.Array) -> jax.Array:
        if c.size == 0:
            return zeros(self.results(c), c, *sides)
        (a, ta, za, da), (b, tb, zb, db), (flip_a, flip_b) = sides[:4], sides[4:], self.adjoints
        scales = 1 / da if flip_a else da, (db if flip_b else 1 / db).mT
        c, eps = whole_batch([c, *sides])[0], jnp.finfo(c.dtype).eps

        def times(x: jax.Array, y: jax.Array, *adjoints: bool) -> jax.Array:
            return Matmul((adjoints[0], adjoints[1])).compute(site, x, y)

        def scaled(x: jax.Array, power: int, level: Any = 1) -> jax.Array:
            rows, cols = after(scales, x)
            return x * (rows * level * cols) ** power

        def solved(r: jax.Array) -> jax.Array:
            # The balanced right-hand side stays as large as r, which may be near overflow.
            sizes = magnitudes(r)
            level = _unit(scaled(sizes / _unit(sizes), -1))
            y = times(za, times(scaled(r, -1, level), zb, False, False), True, False)
            triangles = after((ta, tb), y)
            y = Sylvester(self.discrete, self.adjoints).compute(
                site, y, *triangles, tags(1, ta), tags(0, tb)
            )
            return scaled(times(za, times(y, zb, False, True), False, False), 1, level)

        def residual(x: jax.Array) -> jax.Array:
            ax = times(a, x, flip_a, False)
            if self.discrete:
                return c + x - times(ax, b, False, flip_b)
            rest = c - ax
            return rest - times(after(x, rest), b, False, flip_b)

        def probe(x: jax.Array, turn: jax.Array) -> jax.Array:
            """The residual from errors of rank one in A and B, as large as their Schur forms'."""
            (u, v), (y, z) = _error(a, 2 * turn), _error(b, 2 * turn + 1)
            row, column = matvec(x.mT, v), matvec(x, y)
            if self.discrete:
                row = matvec(b.conj() if flip_b else b.mT, row)
                column = matvec(a.conj().mT if flip_a else a, column)
            return u[..., None] * row[..., None, :] + column[..., None] * z

        def step(state: _Steps) -> _Steps:
            x, stage, last, turn = state
            # To branch around the first residual would cost a shard.
            change = solved(jnp.where(stage == _PROBE, probe(x, turn), residual(x)))
            x = jnp.where((stage == _START) | (stage == _REFINE), x + change, x)
            size, whole = norm(change), norm(x)
            visible = size > 8 * eps * whole
            improves = visible & (size < last / 2)
            unclear = (size > _CLEAR * whole) & (size <= _DOUBT * whole)  # perhaps by chance
            confirms = ~(size <= jnp.minimum(last, _DOUBT * whole))
            following, last = _first_that_holds(
                ((stage == _START) & balanced, _REFINE, jnp.inf),
                ((stage == _START) & (whole > largest_sound), _CHECK, 0),
                ((stage == _CHECK) & visible, _PROBE, size),
                ((stage == _PROBE) & confirms, _REFINE, jnp.inf),
                ((stage == _PROBE) & (turn <= _PROBES), _PROBE, last),
                (stage == _REFINE, jnp.where(improves | unclear, _REFINE, _DONE), size),
                (stage == _DONE, _DONE, last),
            )
            return _Steps(x, following, last, turn + 1)

        balanced = (da != 1).any(-2, keepdims=True) | (db != 1).any(-2, keepdims=True)
        gain = 1 + norm(a) * norm(b) if self.discrete else norm(a) + norm(b)
        largest_sound = norm(c) / gain / eps ** (2 / 3)
        stage = jnp.full((*c.shape[:-2], 1, 1), _START, jnp.int32)
        start = _Steps(full(c.shape, 0, c.dtype, ta, tb), stage, stage * eps, jnp.int32(0))
        x, _, last, _ = lax.while_loop(
            lambda s: (s.stage != _DONE).any() & (s.turn < _MOST_STEPS), step, start
        )
        return jnp.where(last > _DOUBT * norm(x), jnp.nan, x)

    def adjoint(self, g: jax.Array, c: Any, *sides: jax.Array) -> Arrays:
        return [_Solve(self.discrete, (not self.adjoints[0], not self.adjoints[1]))(g, *sides)]


@dataclasses.dataclass(frozen=True)
class _Check(Routine[Value]):
    """X, or NaN if it is not finite or not unique.

    It takes each side's eigenvalues and their errors as columns, and then a least gap.
    """

    name, fixed_operands = "check", 5
    discrete: bool

    def results(self, x: Any, *_: Any) -> Typed:
        return Typed(x.shape[-2:], x.dtype, (0, 1, 2, 3, 4, 5), like=0)

    def compute(self, site: Site, x: jax.Array, *spectra: jax.Array) -> jax.Array:
        a, error_a, b, error_b, least = *spectra[:2], spectra[2].mT, spectra[3].mT, spectra[4]
        if self.discrete:
            gap, error = a * b - 1, error_a * magnitudes(b) + magnitudes(a) * error_b
        else:
            gap, error = a + b, error_a + error_b
        # Entry by entry, so that XLA shards the gaps as it does X.
        return finite_or_nan(jnp.where((magnitudes(gap) <= error) | (abs(gap) < least), jnp.nan, x))

    def adjoint(self, g: jax.Array, x: Any, *spectra: jax.Array) -> Arrays:
        return [self(g, *spectra)]


@jax.custom_batching.custom_vmap
def _smallest(x: jax.Array) -> jax.Array:
    """Over a mapped axis too, so that a matrix which a batch shares is reduced only once."""
    most = jnp.finfo(x.dtype).max
    return jnp.where(x < most, x, most).min(initial=most)


_smallest.def_vmap(lambda size, mapped, x: (_smallest(x), False))


def solve(
    a: jax.Array, b: jax.Array | None, c: jax.Array, *, discrete: bool = False, least: Any = 0
) -> jax.Array:
    """The X of A X + X B = C, or if `discrete` of A X B - X = C. B is A^H if it is None.

    A and B may be real where C is complex. X is NaN if a gap in the spectra is below `least`.
    """
    flip = b is None
    least = lax.stop_gradient(jnp.full((1,) * (c.ndim - 1), least, jnp.finfo(c.dtype).dtype))
    a, b, c, least = vary_alike(a, a if b is None else b, c, least)

    def prepare(x: jax.Array, other: jax.Array, by_adjoint: bool = False) -> _Side:
        x, other = lax.stop_gradient((x, other))
        if flip or discrete:
            beside = jnp.array(discrete, least.dtype)
        else:
            most = jnp.finfo(least.dtype).max  # Inf would set off jax.debug_infs.
            beside = _smallest(jnp.where(on_diagonal(other), magnitudes(other), most))
        return _Prepare(jnp.iscomplexobj(c), by_adjoint)(x, beside.reshape((1,) * x.ndim))

    left = prepare(a, b)
    right = left if flip else prepare(after(lax.stop_gradient(b), left), a, by_adjoint=True)
    spectra = [
        left.values,
        left.errors,
        right.values.conj() if flip else right.values,
        right.errors,
    ]
    spectra = [x[..., None] for x in (*spectra, least)]
    a, b = a.astype(c.dtype), b.astype(c.dtype)
    pairs = zip(lax.stop_gradient((a, b)), (left, right), strict=True)
    sides = [y for x, side in pairs for y in (x, side.t, side.z, side.d[..., None])]

    def operator(x: jax.Array) -> jax.Array:
        ax = broadcast_like(matmul(a, x, like=x), x)
        other = broadcast_like(matmul(ax if discrete else x, b, like=x, adjoints=(False, flip)), x)
        return other - x if discrete else other + ax

    def substitute(c: jax.Array) -> jax.Array:
        return _Check(discrete)(_Solve(discrete, (False, flip))(c, *sides), *spectra)

    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in (a, b, c)))
    if batch != c.shape[:-2]:  # The product has the batch's sharding.
        c = broadcast_like(c, matmul(left.z, matmul(c, right.z, like=c), like=c))
    return solution(operator, c, substitute)
