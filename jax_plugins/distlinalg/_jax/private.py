"""Everything that the plugin takes from JAX's private modules, each with its reason."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

# jax.numpy.linalg returns these named tuples but does not export them. With types of our own,
# lax.cond could not choose between our result and JAX's.
from jax._src.numpy.linalg import EighResult, EigResult, QRResult, SlogdetResult, SVDResult

__all__ = [
    "EigResult",
    "EighResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "allow_export",
    "compile_unloaded",
    "distributed_store",
    "fill_lowering",
    "gpu_description",
    "is_staging",
    "lower_anew",
    "lower_each_call",
    "lowering_tables",
    "staging_everything",
    "traced_for_lowering",
    "uses_shardy",
    "vmapped_axes",
    "wrap_program_lowering",
]


def lowering_tables(name: str) -> list[tuple[dict[Any, Any], Any]]:
    """The tables that hold a rule for a stock primitive, each with that primitive.

    JAX lets a rule be replaced, but has no way to get the old one, which most calls still need.
    """
    from jax._src import pjit
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    primitive = getattr(pjit if name == "jit" else linalg, f"{name}_p")
    tables = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
    if found := [(table, primitive) for table in tables if primitive in table]:
        return found
    raise LookupError(f"no lowering rule for {name}")


def fill_lowering(name: str, platform: str, rule: Callable[..., Any]) -> None:
    """Gives a stock primitive a rule where it has none. JAX has no public way to ask if it has."""
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    primitive = getattr(linalg, f"{name}_p")
    if primitive not in mlir._lowerings | mlir._platform_specific_lowerings[platform]:
        mlir.register_lowering(primitive, rule, platform)


def lower_each_call(primitive: Any) -> None:
    """JAX otherwise lowers equal calls once, as a function that cannot see their operands."""
    from jax._src.interpreters import mlir

    mlir._uncacheable_primitives.add(primitive)


def wrap_program_lowering(wrapper: Callable[..., Any]) -> None:
    """Has JAX lower each whole program by wrapper(its own function, *arguments).

    The rule for one call can neither see the program's results nor start the program again.
    """
    from jax._src.interpreters import mlir

    mlir.lower_jaxpr_to_module = functools.partial(wrapper, mlir.lower_jaxpr_to_module)


@contextlib.contextmanager
def staging_everything() -> Iterator[None]:
    """Undoes `jax.ensure_compile_time_eval`, and the error checks that `jax.numpy` can insert.

    JAX has no public way to end either for a block. The first would run collectives outside their
    shard_map, and the second would add state to a program whose signature is already fixed.
    """
    from jax._src import config

    with (
        config.eager_constant_folding(False),
        config.error_checking_behavior_nan("ignore"),
        config.error_checking_behavior_divide("ignore"),
        config.error_checking_behavior_oob("ignore"),
    ):
        yield


def is_staging() -> bool:
    """Whether code is being traced for compilation. A tracer does not say: `grad` has them too."""
    from jax._src import core
    from jax._src.interpreters import partial_eval

    traces = core.unsafe_get_trace_stack(core.trace_ctx.trace)
    return any(isinstance(trace, partial_eval.DynamicJaxprTrace) for trace in traces)


def traced_for_lowering(function: Callable[..., Any], avals: Sequence[Any]) -> Any:
    """Its jaxpr as lowering sees it. JAX has no public way to expand its high-level primitives."""
    import jax

    return jax.jit(function).trace(*avals).lojax._params["jaxpr"]


def uses_shardy() -> bool:
    """JAX does not say whether its flag still has an effect, which in 0.12.2 it has not."""
    import jax

    return jax.__version_info__ >= (0, 12, 2) or jax.config.jax_use_shardy_partitioner


def vmapped_axes() -> frozenset[Any]:
    """The mesh axes that shard the batches of enclosing vmaps, which no type inside them shows."""
    from jax._src import core

    return core.get_axis_env().explicit_mesh_axis_names | core.get_axis_env().spmd_axis_names


def allow_export(targets: Iterable[str]) -> None:
    """jax.export refuses custom calls that are not on its list of those that will keep working."""
    from jax._src.export import _export

    _export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE.update(targets)


def distributed_store() -> tuple[Any, int]:
    """The client of `jax.distributed`'s key-value store, and this process's number.

    JAX has no public way for processes to talk without their devices, or before those are set up.
    """
    from jax._src import distributed

    return distributed.global_state.client, distributed.global_state.process_id


def lower_anew(traced: Any, platform: str) -> Any:
    """Lowers a traced function, with its whole tracebacks, neither from JAX's cache nor for it.

    JAX has no public way past the cache for one function. These parameters are in its key.
    """
    from jax._src import config
    from jax._src.interpreters import mlir

    class Unique(mlir.LoweringParameters):
        """Equal to no other parameters, since a dataclass compares classes too."""

    with config.include_full_tracebacks_in_locations(True), config.traceback_in_locations_limit(-1):
        return traced.lower(lowering_platforms=(platform,), _private_parameters=Unique())


def gpu_description(device: Any) -> str:
    """What `get_topology_desc` takes as its `target_config`, which JAX has no public way to get."""
    from jax._src.lib import xla_client

    return xla_client.get_topology_for_devices(device.client.devices()).target_config


def compile_unloaded(lowered: Any, devices: Sequence[Any], options: dict[str, Any]) -> Any:
    """XLA's executable for a program with a partition on each of these devices, which may repeat.

    `lowered.compile` takes no stand-ins for the program's devices, loads it onto them, may wait for
    another process's binary, and may answer from a cache that has another program's source lines.
    """
    from jax._src import compiler
    from jax._src.lib import xla_client

    options = dict(lowered._lowering._compiler_options_kvs) | options  # those of `jax.jit`
    settings = compiler.get_compile_options(1, len(devices), [[d.id for d in devices]], options)
    # As in JAX, XLA chooses the shardings that the program leaves open.
    settings.executable_build_options.allow_spmd_sharding_propagation_to_parameters = [True]
    settings.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    distinct = xla_client.DeviceList(tuple(dict.fromkeys(devices)))
    return devices[0].client.compile(lowered.compiler_ir(), distinct, settings)
