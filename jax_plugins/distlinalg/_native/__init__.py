"""Loads the extensions, and registers their custom-call targets with XLA."""

import importlib
import re
import threading
from types import ModuleType

import jax
import jaxlib.version

# Handlers built for a newer FFI than jaxlib's keep its backends from starting at all, so nothing
# is registered outside the range that the plugin is tested on.
OLDEST_JAX, FIRST_UNTESTED_JAX = (0, 11, 2), (0, 13, 0)

_XLA_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}
PLATFORMS = tuple(_XLA_PLATFORMS)

_lock = threading.Lock()
_extensions: dict[str, ModuleType | Exception] = {}


def require_supported_jax() -> None:
    for name, version in (("jax", jax.__version__), ("jaxlib", jaxlib.version.__version__)):
        release = tuple(map(int, re.findall(r"\d+", version)[:3]))
        if not OLDEST_JAX <= release < FIRST_UNTESTED_JAX:
            raise RuntimeError(
                f"jax-distlinalg-plugin needs {name} 0.11.2 to 0.12.x, but found {version}. "
                "Run: pip install --upgrade 'jax>=0.11.2,<0.13'"
            )


def supported_jax() -> bool:
    try:
        require_supported_jax()
    except RuntimeError:
        return False
    return True


def _register(platform: str) -> ModuleType:
    require_supported_jax()
    module = importlib.import_module(f"._{platform}", __name__)
    batched = module.batch_partitionable_targets()
    for name, handler in (module.targets() | batched).items():
        jax.ffi.register_ffi_target(name, handler, platform=_XLA_PLATFORMS[platform])
    for name in batched:
        jax.ffi.register_ffi_target_as_batch_partitionable(name)
    return module


def register() -> None:
    """Registers every target, once. Trouble is kept for whoever needs that platform."""
    with _lock:
        for platform in PLATFORMS:
            if platform not in _extensions:
                try:
                    _extensions[platform] = _register(platform)
                except Exception as error:
                    _extensions[platform] = error


def extension(platform: str) -> ModuleType:
    register()
    module = _extensions[platform]
    if isinstance(module, Exception):
        raise RuntimeError(
            f"The {platform} extension of jax-distlinalg-plugin did not load: {module}\n"
            "Reinstall the plugin, then run `jax-distlinalg doctor`."
        ) from module
    return module


def default_platform() -> str:
    return platform_of(jax.local_devices()[0])


def platform_of(device: jax.Device) -> str:
    """As lowering names it. JAX calls both CUDA and ROCm "gpu"."""
    if device.platform != "gpu":
        return device.platform
    return "rocm" if "rocm" in device.client.platform_version else "cuda"
