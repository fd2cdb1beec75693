"""Infers shardings from the program being lowered.

On Auto axes a type does not say how an array is sharded. The program often does: the array is one
of its arguments, or is constrained, or is computed from such an array. Knowing this saves a
resharding and tells a sharded batch from sharded matrices. No result depends on it.
"""

import collections
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy
from jax.sharding import AbstractMesh, AxisType

from .resharding import Axes

_ELEMENTWISE = {
    f"stablehlo.{name}" for name in ("add", "convert", "divide", "multiply", "negate", "subtract")
}
_VIEWS = "stablehlo.reshape", "stablehlo.broadcast_in_dim"  # if they keep the size
_DEPTH, _MOST_SOURCES = 6, 256

# A function's body is lowered before its call, so it cannot see its operands. These are those of
# each enclosing `jit`, from the innermost, with whether it is one of JAX's routed functions.
callers: ContextVar[tuple[tuple[Sequence[Any], bool], ...]] = ContextVar("callers", default=())


def _attribute(value: Any, depth: int) -> Any:
    if isinstance(value, ir.BlockArgument):
        owner: Any = value.owner.owner.operation
        if owner.name != "func.func" or "arg_attrs" not in owner.attributes:
            return None
        attributes = owner.attributes["arg_attrs"][value.arg_number]
        return attributes["sdy.sharding"] if "sdy.sharding" in attributes else None  # noqa: SIM401
    operation = value.owner.operation
    if operation.name == "sdy.sharding_constraint":
        return operation.attributes["sharding"]
    if operation.name not in _ELEMENTWISE or depth == 0:
        return None
    found = (_attribute(operand, depth - 1) for operand in operation.operands)
    return next((attribute for attribute in found if attribute is not None), None)


def own_axes(value: Any) -> tuple[Axes, ...] | None:
    """The mesh axes on each dimension, or None if the program leaves them to XLA or names none."""
    attribute = _attribute(value, _DEPTH)
    if attribute is None:
        return None
    dimensions = list(
        map(sdy.DimensionShardingAttr, sdy.TensorShardingAttr(attribute).dimension_shardings)
    )
    axes = tuple(tuple(sdy.AxisRefAttr(axis).name for axis in d.axes) for d in dimensions)
    return axes if any(axes) and all(d.is_closed for d in dimensions) else None


def is_kept(value: Any) -> bool:
    """Whether it is an argument of the whole program that is not donated."""
    while not isinstance(value, ir.BlockArgument):
        if value.owner.operation.name not in _VIEWS:
            return False
        source = value.owner.operation.operands[0]
        if math.prod(source.type.shape) != math.prod(value.type.shape):
            return False
        value = source
    owner: Any = value.owner.owner.operation
    if owner.name != "func.func" or owner.attributes["sym_name"].value != "main":
        return False
    if "arg_attrs" not in owner.attributes:
        return True
    attributes = owner.attributes["arg_attrs"][value.arg_number]
    return not any(name in attributes for name in ("tf.aliasing_output", "jax.buffer_donor"))


def is_constant(value: Any) -> bool:
    while not isinstance(value, ir.BlockArgument):
        operation = value.owner.operation
        if operation.name not in (*_VIEWS, "sdy.sharding_constraint"):
            return operation.name == "stablehlo.constant"
        value = operation.operands[0]
    return False


def _arguments(symbols: Any) -> list[Any]:
    return list(symbols["main"].regions[0].blocks[0].arguments) if "main" in symbols else []


def _sources(value: Any) -> Sequence[Any]:
    if not isinstance(value, ir.BlockArgument):
        return list(value.owner.operation.operands)
    owner: Any = value.owner.owner.operation
    if owner.name == "stablehlo.while":
        return [owner.operands[value.arg_number]]
    types = [x.type for x in value.owner.arguments]
    inner = owner.name == "func.func" and owner.attributes["sym_name"].value != "main"
    frames = callers.get() if inner else ()
    # All in a routed function is computed from its operands, whatever helpers it has.
    found = [x for operands, routed in frames if routed for x in operands]
    for operands, _ in frames:
        first = len(types) - len(operands)  # JAX puts tokens and constants before them.
        if first >= 0 and types[first:] == [getattr(x, "type", None) for x in operands]:
            found += [operands[value.arg_number - first]] if value.arg_number >= first else []
    return found


def inferred_axes(value: Any) -> tuple[Axes, ...] | None:
    """Its own axes, or those of the nearest array with such matrices that it is computed from."""
    shape, seen, queue = tuple(value.type.shape), {value}, collections.deque([value])
    while queue and len(seen) < _MOST_SOURCES:
        source = queue.popleft()
        theirs = tuple(getattr(source.type, "shape", ()))
        if theirs[-2:] != shape[-2:]:
            continue
        if (axes := own_axes(source)) and theirs == shape:
            return axes
        if axes and any(axes[-2:]):
            return ((),) * (len(shape) - 2) + axes[-2:]
        queue.extend(x for x in _sources(source) if x not in seen)
        seen.update(queue)
    return None


def stated_mesh(symbols: Any) -> AbstractMesh:
    """The mesh of jit's `in_shardings`, which the types of NumPy arguments do not have."""
    axes: list[Any] = []
    for argument in _arguments(symbols):
        if not axes and own_axes(argument):
            mesh = sdy.TensorShardingAttr(_attribute(argument, 0)).mesh_or_ref
            axes = list(map(sdy.MeshAxisAttr, sdy.MeshAttr(mesh).axes))
    sizes, names = tuple(axis.size for axis in axes), tuple(axis.name for axis in axes)
    return AbstractMesh(sizes, names, axis_types=(AxisType.Auto,) * len(axes))
