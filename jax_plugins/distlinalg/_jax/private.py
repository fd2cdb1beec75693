"""Everything that the plugin takes from JAX's private modules, each with its reason."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# jax.numpy.linalg returns these named tuples but does not export them. With types of our own,
# lax.cond could not choose between our result and JAX's.
from jax._src.numpy.linalg import EighResult, QRResult, SlogdetResult, SVDResult

__all__ = [
    "EighResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "allow_export",
    "distributed_store",
    "lower_each_call",
    "lowering_tables",
    "staging_everything",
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
