"""Keeps XLA from a resharding on which it aborts the process, or gathers the matrix.

If neither of two axes' sizes divides the other, as on a 2x3 mesh, its partitioner cannot go between
P(x, y) and either P(None, (x, y)) or P((y, x), None). With the axes in the other order, it can.
It goes to P(y, x) by way of a whole copy, unless it is led through two shardings of one dimension.
"""

import math

import jax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

type Axes = tuple[str, ...]


def spec_axes(spec: PartitionSpec, ndim: int) -> tuple[Axes, ...]:
    """The axes on each dimension."""
    entries = (None if e is PartitionSpec.UNCONSTRAINED else e for e in (*spec, *[None] * ndim))
    return tuple((e,) if isinstance(e, str) else tuple(e or ()) for e in entries)[:ndim]


def _constrained(x: jax.Array, sharding: NamedSharding) -> jax.Array:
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


def resharded(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    """From the usual sharding of a matrix to this one, with no whole copy."""
    axes = spec_axes(sharding.spec, x.ndim)
    return _constrained(detour(x, axes, ((), ()), sharding.mesh, arriving=True), sharding)


def detour(
    x: jax.Array,
    spec: tuple[Axes, ...],
    usual: tuple[Axes, ...],
    mesh: Mesh | AbstractMesh,
    *,
    arriving: bool = False,
) -> jax.Array:
    """x, on its way from `spec` or `arriving` at it. Other matrices have the `usual` axes."""

    def real(axes: Axes) -> Axes:
        return tuple(name for name in axes if mesh.shape[name] > 1)

    if x.ndim < 2 or len(spec) != x.ndim:
        return x
    (rows, cols), (first, second) = map(real, spec[-2:]), map(real, usual[-2:])
    if not (first and second):
        names = tuple(name for name in mesh.axis_names if name in rows + cols)
        first, second = names[:1], names[1:]
    p, q = (math.prod(mesh.shape[name] for name in axes) for axes in (first, second))
    if p % q == 0 or q % p == 0:
        return x
    both = first + second
    stops: dict[tuple[Axes, Axes], list[tuple[Axes | None, ...]]] = {
        ((), both): [(None, second + first)],
        (second + first, ()): [(both, None)],
        (second, first): [(None, both), (both, None)],
    }
    batch = [axes or None for axes in spec[:-2]]
    for stop in stops.get((rows, cols), [])[:: -1 if arriving else 1]:
        x = _constrained(x, NamedSharding(mesh, PartitionSpec(*batch, *stop)))
    return x
