"""What JAX's types say about shardings, and how to tell XLA what they cannot say."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import sdy
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, PartitionSpec

from . import private
from .resharding import Axes, spec_axes


def axes_of(aval: Any) -> tuple[Axes, ...]:
    """The Explicit axes that shard each dimension."""
    return spec_axes(aval.sharding.spec, aval.ndim)


def matrix_axes(like: Any) -> tuple[Axes, ...]:
    """The Explicit axes on the rows and columns of an array or a type, or those axes as given."""
    if isinstance(like, tuple):
        return like
    return axes_of(jax.typeof(like) if isinstance(like, jax.Array) else like)[-2:]


def mesh_of(*avals: Any) -> AbstractMesh:
    """The context's mesh, or else the operands'. NumPy arrays have none, so it may be empty."""
    meshes = [jax.sharding.get_abstract_mesh(), *(aval.sharding.mesh for aval in avals)]
    return next((mesh for mesh in meshes if not mesh.empty), meshes[0])


def typed_like(x: jax.Array, aval: Any) -> jax.Array:
    """x, with the Explicit sharding of `aval`."""
    if axes_of(jax.typeof(x)) == axes_of(aval):
        return x
    mesh = mesh_of(aval, jax.typeof(x))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.reshard(x, aval.sharding.spec)


def broadcast_like(x: jax.Array, model: jax.Array) -> jax.Array:
    """x, with the shape and the Explicit sharding of `model`."""
    aval = jax.typeof(model)
    if x.shape == model.shape or not any(axes_of(aval)):
        return typed_like(jnp.broadcast_to(x, model.shape), aval)
    with jax.sharding.use_abstract_mesh(mesh_of(aval)):
        if any(axes_of(jax.typeof(x))):  # JAX refuses to move an axis as it broadcasts.
            sides = zip(x.shape[::-1], model.shape[::-1], axes_of(aval)[::-1], strict=False)
            kept = [(axes or None) if m == n else None for m, n, axes in sides]
            x = jax.sharding.reshard(x, PartitionSpec(*kept[::-1]))
        return jnp.broadcast_to(x, model.shape, out_sharding=aval.sharding.spec)


def per_row(v: jax.Array, model: jax.Array) -> jax.Array:
    """The matrix with v[i] all along row i, sharded like `model`."""
    return alike(broadcast_like(v[..., None], model), model)


def per_column(v: jax.Array, model: jax.Array) -> jax.Array:
    return alike(broadcast_like(v[..., None, :], model), model)


def vary_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Inside shard_map: the arrays, typed as varying along the same manual axes."""
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    union = frozenset().union(*own)
    return [
        jax.lax.pcast(x, tuple(sorted(union - axes)), to="varying") if union - axes else x
        for x, axes in zip(arrays, own, strict=True)
    ]


# The identity on x, which has XLA shard it as `model` is on Auto axes. It is linear in x, so a
# tangent that passes through it has a cotangent that is sharded like `model`.
_alike_p = Primitive("distlinalg_alike")
_alike_p.def_impl(lambda x, model: x)
_alike_p.def_abstract_eval(lambda x, model: x)


def alike(x: jax.Array, model: jax.Array) -> jax.Array:
    types = jax.typeof(x), jax.typeof(model)
    comparable = x.shape == model.shape and axes_of(types[0]) == axes_of(types[1])
    mesh = mesh_of(*types)
    # Inside a shard_map that leaves some axes Auto, a sharding group crashes XLA:GPU.
    return _alike_p.bind(x, model) if comparable and mesh.auto_axes and not mesh.manual_axes else x


def _lower(ctx: mlir.LoweringRuleContext, x: Any, model: Any) -> list[Any]:
    if not private.uses_shardy():  # Only Shardy has sharding groups.
        return [x]
    # The number must be the same in every process and run, for the compilation cache. Exported
    # modules may be merged, and the checksum keeps values of different shapes apart even then.
    shape = zlib.crc32(str(x.type).encode())
    group = shape << 24 | ctx.module_context.new_channel()
    for value in (x, model):
        sdy.ShardingGroupOp(value, group)
    return [x]


def _batch(arrays: Any, dims: Any) -> tuple[jax.Array, int | None]:
    if None in dims:
        return arrays[0], dims[0]
    return alike(*(jnp.moveaxis(x, d, 0) for x, d in zip(arrays, dims, strict=True))), 0


mlir.register_lowering(_alike_p, _lower, cacheable=False)
batching.primitive_batchers[_alike_p] = _batch
ad.defjvp(_alike_p, lambda dx, x, model: alike(dx, model), None)
ad.primitive_transposes[_alike_p] = lambda ct, x, model: [
    ct if type(ct) is ad.Zero or ad.is_undefined_primal(model) else alike(ct, model),
    None,
]
