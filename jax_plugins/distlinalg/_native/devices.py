"""What lowering must know of this process's devices and libraries."""

import os

import jax

from .._jax import private
from . import PLATFORMS, default_platform, extension

_FIRST_POOL = 0.75  # the share of a GPU that JAX takes by default


def load_libraries(engine: str, platform: str) -> None:
    """Raises now what would otherwise stop the program as it runs."""
    # A program may be compiled ahead of time, for devices that this process does not have.
    if platform in PLATFORMS and platform in ("cpu", default_platform()):
        extension(platform).load_kernels()
        if engine == "cusolvermp":
            extension(platform).load_cusolvermp()


def allow_export(platform: str) -> None:
    """Targets are versioned, so an exported program keeps working."""
    if platform in PLATFORMS:
        module = extension(platform)
        private.allow_export(module.targets() | module.batch_partitionable_targets())


def on_hopper(platform: str) -> bool:
    here = platform == default_platform() == "cuda"
    return here and all(d.compute_capability == "9.0" for d in jax.devices())


def memory_per_device(platform: str) -> int:
    """The bytes that a program can count on, alike on every rank. 0 if that is not known."""
    device = jax.local_devices()[0]
    if platform == "cuda" and device.platform == "gpu":
        stats = device.memory_stats() or {}
        total = device.device_memory_bytes_limit
        share = round(stats.get("bytes_limit", total) / total, 2)
        # From JAX 0.12 the pool may grow to the whole device. But it fills its first part from the
        # top down and grows above that, so a large array seldom finds room across the two.
        share = _FIRST_POOL if share == 1 else share
        return int(share * min(d.device_memory_bytes_limit for d in jax.devices()))
    if platform == device.platform == "cpu" and jax.process_count() == 1:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // jax.device_count()
    return 0
