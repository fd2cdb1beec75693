"""LU or Cholesky, with the factors left in tiles."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .. import _native, _options
from .._algorithms import cholesky
from .._algorithms.tiled import pad_diagonal
from .._jax import private
from .._jax.buffers import in_strips, read_first
from .._jax.fusion import reduce_at_once
from .._jax.shardings import axes_of, mesh_of
from .._kernels.failures import first_bad, lu_info, lu_slogdet, nan_where
from .._layout import Matrix
from .._native import devices
from .._plan import Algorithm, Machine, Placement, Planner, Problem, Shape, Traits
from .._plan.kept import KeptLayout
from .._providers import local
from .kept import OnTiles, Pack
from .lowering import Site
from .masks import offsets
from .matmul import matmul
from .routine import Arrays, Tangents, Typed, Value, jvp
from .system import system


class Kept(NamedTuple):
    tiles: Value  # L and U of P A = L U; or U of A = U^H U, with anything below its diagonal
    info: Value = None  # If it is positive, the tiles may hold anything.
    order: Value = None  # of LU's rows
    sign: Value = None
    logdet: Value = None
    norm: Value = None  # A's 1-norm

    @property
    def assume_a(self) -> str:
        return "pos" if self.order is None else "gen"


def layout_for(a: Any, assume_a: str) -> KeptLayout:
    """For the factors of an array of this type, under the options and the vmaps in force."""
    mesh, platform, axes = mesh_of(a), _native.default_platform(), axes_of(a)
    mapped = private.vmapped_axes()
    free = {k: n for k, n in mesh.shape.items() if k not in mesh.manual_axes and k not in mapped}
    machine = Machine(
        platform,
        free,
        memory=devices.memory_per_device(platform),
        devices=math.prod(free.values()),
        hopper=devices.on_hopper(platform),
    )
    problem = Problem(
        system(assume_a),
        machine,
        _options.current(),
        (a.shape[-2:],),
        dtype=a.dtype,
        batch=a.shape[:-2],
        batch_axes=axes[:-2],
        matrix_axes=(axes[-2], axes[-1]),
        open_axes=tuple(name for name in mesh.auto_axes if name in free),
    )
    return KeptLayout.choose(problem, mesh.explicit_axes, mapped=bool(mapped))


@dataclasses.dataclass(frozen=True)
class Factorize(OnTiles[Kept]):
    name = "factorize"
    positive: bool

    def results(self, a: Any) -> Kept:
        real = Typed((), jnp.finfo(a.dtype).dtype)
        order = None if self.positive else Typed(a.shape[-1:], jnp.int32)
        tiles, info = self.tiles_type(a.dtype), Typed((), jnp.int32)
        return Kept(tiles, info, order, Typed((), a.dtype), real, real)

    def traits(self, problem: Problem) -> Traits:
        return Traits(enters_in_place=True, exchanges=False)

    def fixed_placement(self, problem: Problem) -> Placement:
        return self.layout.place(problem, factors=self.positive)

    def compute(self, site: Site, a: jax.Array) -> Kept:
        found = site.run(self.whole if self.strays(site) else self, a)
        if self.strays(site):
            n, extra = a.shape[-1], -a.shape[-1] % self.layout.block
            padded = jnp.pad(found.tiles, [(0, 0)] * (a.ndim - 2) + [(0, extra)] * 2)
            padded += jnp.diag(jnp.arange(n + extra) >= n)
            found = found._replace(tiles=self.scattered(padded, self.layout.tiles))
        if a.size == 0:
            return found._replace(sign=jnp.ones_like(found.sign))
        if not self.positive:  # A singular matrix still has a determinant.
            return found
        sign, logdet = (nan_where(found.info > 0, x) for x in (found.sign, found.logdet))
        return found._replace(sign=sign, logdet=logdet)

    def _survey(self, a: jax.Array, depth: jax.Array) -> Sequence[jax.Array]:
        """Each column's norm, and whether it has NaN or Inf. For Cholesky, each row's.

        There they count up to the diagonal, since the factor's diagonal shows any beyond it.
        """
        broken = ~jnp.isfinite(a) & (depth <= 0 if self.positive else True)
        axis = -1 if self.positive else -2
        return reduce_at_once((axis,), (lax.add, abs(a), 0), (lax.bitwise_or, broken, False))

    def local(self, plan: Planner, a: Shape) -> Algorithm:
        factor: Algorithm = (
            plan.posv()
            if self.positive
            else plan.step("getrf", "partial pivoting", local.getrf, "jaxlib")
        )

        def by_lu(a: jax.Array, _: jax.Array) -> Kept:
            factors, pivots, order, diagonal = factor(a)
            return Kept(factors, lu_info(diagonal), order, *lu_slogdet(diagonal, pivots))

        def by_cholesky(a: jax.Array, broken: jax.Array) -> Kept:
            u, _, logdet, info = factor(a, a[..., :0, :])
            return Kept(u, first_bad(~broken, info), None, jnp.ones(info.shape, a.dtype), logdet)

        def run(a: jax.Array) -> Kept:
            a, (norms, broken) = read_first(a, self._survey(a, offsets(a)))
            return (by_cholesky if self.positive else by_lu)(a, broken)._replace(norm=norms.max(-1))

        return run

    def distributed(self, plan: Planner, a: Shape) -> Algorithm:
        factor, n = plan.potrf(a) if self.positive else plan.getrf(), a[0]

        def by_lu(a: Matrix, broken: jax.Array) -> Kept:
            broken = broken.any()
            clean = in_strips(a.local, 0, lambda strip, _: jnp.where(broken, 0, strip))
            factors, pivots = factor(a.with_local(clean))
            held, diagonal = read_first(factors.local, nan_where(broken, factors.diagonal()))
            tiles = self.closed(pad_diagonal(factors.with_local(held)).local)
            order = lax.linalg.lu_pivots_to_permutation(pivots, n)
            return Kept(tiles, lu_info(diagonal), order, *lu_slogdet(diagonal, pivots))

        def by_cholesky(a: Matrix, broken: jax.Array) -> Kept:
            u, info, diagonal = cholesky.checked(a, factor)
            sign, logdet = jnp.ones((), u.stored.dtype), 2 * jnp.log(diagonal).sum()
            return Kept(self.closed(u.local), first_bad(~broken, info), None, sign, logdet)

        def run(a: Matrix) -> Kept:
            # Nothing reads A before it is in tiles, so XLA can build it straight into their buffer.
            a = plan.tiling.enter(a)
            line, mine = a.lines()[0 if self.positive else 1], self._survey(a.local, a.offsets())
            whole = [line.spread(x.astype(mine[0].dtype))[:n] for x in mine]
            held, (norms, broken) = read_first(a.local, a.grid.sum(whole))
            found = (by_cholesky if self.positive else by_lu)(a.with_local(held), broken > 0)
            return found._replace(norm=norms.max())

        return run

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[Kept, Kept]:
        """The determinant's derivative takes an inverse, so that waits until it is asked for."""
        (a,), (da,) = primals, tangents
        norm = jvp(_norm_by_column, [a], [da])[1] if a.size else None
        return self(a), Kept(Pack(self.layout)(da), norm=norm)


def _norm_by_column(a: jax.Array) -> jax.Array:
    """The 1-norm, in a form whose derivative keeps one column and not the whole matrix."""
    largest = abs(lax.stop_gradient(a)).sum(-2).argmax(-1)
    chosen = jnp.arange(a.shape[-1])[:, None] == largest[..., None, None]
    return abs(matmul(a, chosen.astype(a.dtype), like=((), ()))).sum((-2, -1))
