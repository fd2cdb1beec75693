"""Keeps XLA from a resharding on which it aborts the process, or gathers the matrix.

If neither of two axes' sizes divides the other, as on a 2x3 mesh, its partitioner cannot go between
P(x, y) and either P(None, (x, y)) or P((y, x), None). With the axes in the other order, it can.
It goes to P(y, x) by way of a whole copy, unless it is led through two shardings of one dimension,
with sides that both axes divide.
"""

import math

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

type Axes = tuple[str, ...]


def spec_axes(spec: PartitionSpec, ndim: int) -> tuple[Axes, ...]:
    """The axes on each dimension."""
    entries = (None if e is PartitionSpec.UNCONSTRAINED else e for e in (*spec, *[None] * ndim))
    return tuple((e,) if isinstance(e, str) else tuple(e or ()) for e in entries)[:ndim]


def _real(spec: tuple[Axes, ...], mesh: AbstractMesh) -> tuple[Axes, ...]:
    return tuple(tuple(name for name in axes if mesh.shape[name] > 1) for axes in spec[-2:])


def usual_order(
    spec: tuple[Axes, ...], usual: tuple[Axes, ...], mesh: AbstractMesh
) -> tuple[Axes, ...]:
    """The `usual` axes of rows and columns. If either has none, `spec`'s in the mesh's order."""
    if all(_real(usual, mesh)):
        return usual[-2:]
    names = tuple(name for name in mesh.axis_names if name in sum(_real(spec, mesh), ()))
    return names[:1], names[1:]


def detour(
    x: jax.Array,
    spec: tuple[Axes, ...],
    usual: tuple[Axes, ...],
    mesh: AbstractMesh,
    *,
    arriving: bool = False,
) -> jax.Array:
    """x, on its way from `spec` or `arriving` at it. Other matrices have the `usual` axes."""
    if x.ndim < 2 or len(spec) != x.ndim:
        return x
    (rows, cols), (first, second) = _real(spec, mesh), _real(usual_order(spec, usual, mesh), mesh)
    p, q = (math.prod(mesh.shape[name] for name in axes) for axes in (first, second))
    if p % q == 0 or q % p == 0:
        return x
    both = first + second
    stops: dict[tuple[Axes, Axes], list[tuple[Axes | None, ...]]] = {
        ((), both): [(None, second + first)],
        (second + first, ()): [(both, None)],
        (second, first): [(None, both), (both, None)],
    }
    batch, (m, n) = [axes or None for axes in spec[:-2]], x.shape[-2:]
    way = stops.get((rows, cols), [])
    if (rows, cols) == (second, first) and (m % (p * q) or n % (p * q)):
        x = jnp.pad(x, [(0, 0)] * len(batch) + [(0, -size % (p * q)) for size in (m, n)])
        way = [(second, first), *way, (first, second)]
    for stop in way[:: -1 if arriving else 1]:
        x = jax.lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(*batch, *stop)))
    return x[..., :m, :n]


def constrained(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    """On axes of either type."""
    mesh, axes = sharding.mesh, spec_axes(sharding.spec, x.ndim)

    def part(names: Axes) -> NamedSharding:
        entries = (tuple(name for name in some if name in names) or None for some in axes)
        return NamedSharding(mesh, PartitionSpec(*entries))

    if not mesh.explicit_axes:
        return jax.lax.with_sharding_constraint(x, sharding)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        x = jax.sharding.reshard(x, part(mesh.explicit_axes))
        return jax.lax.with_sharding_constraint(x, part(mesh.auto_axes)) if mesh.auto_axes else x
