"""Gives the results of a routed program the shardings that they have without the plugin.

On Auto axes no rule for a single call can do that: a result's sharding is propagated through the
whole program. So the program is also lowered with nothing routed, Shardy's propagation runs on that
module, and its results' shardings are copied. Values inside the routed program stay sharded.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import sdy

from .. import _agreement, _explanation
from .._native import devices as hardware

_SHARDING = "sdy.sharding"
# Stock JAX's routines hold some three whole copies of a matrix, so past this share of a device's
# memory they have no room to run, and there is no working program to imitate.
_SHARE = 1 / 4
_SMALL = 1 / 64  # Even then, a result that is this small a part of them is as stock JAX's.
_UNKNOWN_MEMORY, _LEAST_MEMORY = 16 << 30, 1 << 30


def _run(pipeline: str, module: Any) -> None:
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def _main(module: Any) -> Any:
    return ir.SymbolTable(module.operation)["main"]


def _attributes(module: Any, kind: str, count: int) -> list[dict[str, Any]]:
    """Those of main's last `count` arguments ("arg") or results ("res"). Tokens come first."""
    main, name = _main(module), f"{kind}_attrs"
    given = main.attributes[name] if name in main.attributes else []  # noqa: SIM401
    found = [{entry.name: entry.attr for entry in x} for x in given]
    return [{} for _ in range(count - len(found))] + found[max(0, len(found) - count) :]


def _settled(attributes: Mapping[str, Any]) -> bool:
    """Whether the program says how the array is sharded, in every dimension."""
    if _SHARDING not in attributes:
        return False
    dimensions = sdy.TensorShardingAttr(attributes[_SHARDING]).dimension_shardings
    return all(sdy.DimensionShardingAttr(d).is_closed for d in dimensions)


def _shardings(module: Any, kind: str, count: int) -> list[Any]:
    """Each with its mesh in place of the mesh's name, or None where it is replicated."""
    symbols = ir.SymbolTable(module.operation)

    def whole(attribute: Any) -> Any:
        sharding = sdy.TensorShardingAttr(attribute)
        name = ir.FlatSymbolRefAttr(sharding.mesh_or_ref).value
        return sdy.TensorShardingAttr.get(
            symbols[name].attributes["mesh"],
            sharding.dimension_shardings,
            sharding.replicated_axes,
            sharding.unreduced_axes,
        )

    return [
        whole(given[_SHARDING]) if _SHARDING in given else None
        for given in _attributes(module, kind, count)
    ]


def _pieces(sharding: Any) -> int:
    """The number of different shards."""
    if sharding is None:
        return 1
    sizes = {a.name: a.size for a in map(sdy.MeshAxisAttr, sdy.MeshAttr(sharding.mesh_or_ref).axes)}
    dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
    return math.prod(
        sizes[axis.name]
        if axis.sub_axis_info is None
        else sdy.SubAxisInfoAttr(axis.sub_axis_info).size
        for dimension in dimensions
        for axis in map(sdy.AxisRefAttr, dimension.axes)
    )


def _bytes(aval: Any) -> int:
    return aval.size * aval.dtype.itemsize if hasattr(aval, "size") else 0  # Tokens have none.


def _copied_bytes(avals: Sequence[Any], shardings: Sequence[Any], devices: int) -> float:
    """What each device holds beyond an even share of these arrays."""
    return sum(
        _bytes(aval) * (1 / _pieces(sharding) - 1 / devices)
        for aval, sharding in zip(avals, shardings, strict=True)
    )


def _fits(added: float, platform: str, devices: int) -> bool:
    """Whether results may add this many bytes on every device. All processes answer alike."""

    def propose() -> tuple[bool, str]:
        fits = added <= _SHARE * (hardware.memory_per_device(platform) or _UNKNOWN_MEMORY)
        return fits, "as stock JAX's" if fits else "left sharded"

    shared = _agreement.spans_all_processes(devices) and not _explanation.explaining()
    if added > _SHARE * _LEAST_MEMORY and shared:
        return _agreement.agreed(f"results of {added:.0f} bytes", object(), propose)
    return propose()[0]


def _replicated(rank: int) -> Any:
    closed = sdy.DimensionShardingAttr.get([], is_closed=True)
    return sdy.TensorShardingAttr.get(sdy.MeshAttr.get([]), [closed] * rank)


def shard_as_stock(module: Any, lower_stock: Callable[[], Any], program: Mapping[str, Any]) -> None:
    """Changes `module` in place. `program` has the keyword arguments of JAX's lowering."""
    arguments, results, devices = (program[k] for k in ("in_avals", "out_avals", "num_partitions"))
    with module.context, ir.Location.unknown():
        types = _main(module).type.results
        attributes = _attributes(module, "res", len(types))
        if all(map(_settled, attributes)):
            return

    try:
        with _explanation.rehearse():
            stock = lower_stock().module
    except Exception:  # Stock JAX cannot make this program, so it has no shardings to keep.
        return
    with stock.context:
        _run("sdy-propagation-pipeline", stock)
        wanted = _shardings(stock, "res", len(results))
        added = _copied_bytes(results, wanted, devices)
        added -= _copied_bytes(arguments, _shardings(stock, "arg", len(arguments)), devices)
        texts = [x and str(x) for x in wanted]

    fits = _fits(added, program["platforms"][0], devices)
    with module.context, ir.Location.unknown():
        for i, (aval, text) in enumerate(zip(results, texts, strict=True), -len(results)):
            small = _bytes(aval) <= _SMALL * added
            ranked = isinstance(types[i], ir.RankedTensorType)
            if (fits or small) and ranked and not _settled(attributes[i]):
                sharding = ir.Attribute.parse(text) if text else _replicated(types[i].rank)
                attributes[i][_SHARDING] = sharding
        dictionaries = list(map(ir.DictAttr.get, attributes))
        _main(module).attributes["res_attrs"] = ir.ArrayAttr.get(dictionaries)
        _run("sdy-lift-inlined-meshes", module)
