"""Compiles a program only to look at it: alone, and for devices that need not be there."""

from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.mlir import ir

from . import private
from .sources import shapes_of

# Buffers and collectives are settled before these steps, which take most of the time. A GPU's
# autotuning would also run kernels, and share the work with the other processes.
_QUICK: dict[str, dict[str, Any]] = {
    "cpu": {"xla_backend_optimization_level": 0},
    "cuda": {
        "xla_backend_optimization_level": 0,
        "xla_gpu_autotune_level": 0,
        "xla_gpu_disable_gpuasm_optimizations": True,
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_shard_autotuning": False,
    },
}


def partitions(lowered: Any) -> int:
    return lowered.compiler_ir().operation.attributes["mhlo.num_partitions"].value


def signature(lowered: Any) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """The whole shapes of the arguments and the results that XLA is given."""
    main: Any = ir.SymbolTable(lowered.compiler_ir().operation)["main"]
    return shapes_of(main.type.inputs), shapes_of(main.type.results)


def compile_for(lowered: Any, device: Any, platform: str) -> Any:
    """XLA's executable for as many devices like this one as the program has. It cannot run."""
    count = partitions(lowered)
    sizes = sum(shapes_of(jax.tree.leaves(lowered.args_info)), ())
    if any(map(jax.export.is_symbolic_dim, sizes)):
        raise NotImplementedError("it has symbolic dimensions, which count as 1 here")
    if platform == "cuda":
        like = {"target_config": private.gpu_description(device), "topology": f"1x1x{count}"}
        devices = topologies.get_topology_desc("", platform, **like).devices
    elif platform == "cpu":
        devices = jax.local_devices(backend="cpu")[:1] * count
    elif len(devices := device.client.devices()[:count]) < count:
        raise NotImplementedError(f"on {platform}, XLA compiles only for devices that are there")
    return private.compile_unloaded(lowered, devices, _QUICK.get(platform, {}))
