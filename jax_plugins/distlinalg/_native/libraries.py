"""Finds the numerical libraries. The extensions ask here for each function's address."""

import ctypes
import functools
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

# What each library's file is called, by major CUDA version.
_SONAMES = {
    "cuda": {12: "libcuda.so.1", 13: "libcuda.so.1"},
    "cublas": {12: "libcublas.so.12", 13: "libcublas.so.13"},
    "cusolver": {12: "libcusolver.so.11", 13: "libcusolver.so.12"},
    "nccl": {12: "libnccl.so.2", 13: "libnccl.so.2"},
    "cusolvermp": {12: "libcusolverMp.so.0", 13: "libcusolverMp.so.0"},
}
CUDA_LIBRARIES = tuple(_SONAMES)

# Earlier cuSOLVERMp gives wrong results silently, and this one does not load on earlier NCCL.
_OLDEST = {"cusolvermp": (0, 9, 1), "nccl": (2, 29, 2)}


class LibraryError(RuntimeError):
    """A library is missing or unusable."""


def cuda_major() -> int:
    """The CUDA version of JAX's own plugin, which prefers 13 when both are installed."""
    for major in (13, 12):
        if importlib.util.find_spec(f"jax_cuda{major}_plugin"):
            return major
    raise LibraryError(
        "JAX's CUDA plugin is not installed. Install jax-distlinalg-plugin with its "
        "[cuda13] extra, or [cuda12] for a driver older than 580."
    )


def _remedy(library: str) -> str:
    if library == "cuda":
        return "Install NVIDIA's driver."
    install = f"Install jax-distlinalg-plugin with its [cuda{cuda_major()}] extra"
    return f'{install}, or set engine="xla".' if library in _OLDEST else f"{install}."


def _open(library: str) -> ctypes.CDLL:
    major = cuda_major()
    soname = _SONAMES[library][major]
    try:  # A copy that is loaded already must be the one: XLA's communicators belong to its NCCL.
        return ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        pass
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    wheels = [Path(root, part, "lib", soname) for root in roots for part in (f"cu{major}", library)]
    try:
        return ctypes.CDLL(str(next(filter(Path.exists, wheels), soname)))
    except OSError as error:
        raise LibraryError(f"{soname} did not load: {error}. {_remedy(library)}") from error


def _version(library: str, handle: ctypes.CDLL) -> tuple[int, ...]:
    value = ctypes.c_int()
    if library == "cuda":
        handle.cuDriverGetVersion(ctypes.byref(value))
        return value.value // 1000, value.value % 1000 // 10
    if library in ("cublas", "cusolver"):
        parts = []
        for part in range(3):
            getattr(handle, f"{library}GetProperty")(part, ctypes.byref(value))
            parts.append(value.value)
        return tuple(parts)
    if library == "nccl":
        handle.ncclGetVersion(ctypes.byref(value))
    else:
        # It wants a handle but does not use it, and a real one would need a GPU context.
        handle.cusolverMpGetVersion(ctypes.create_string_buffer(4096), ctypes.byref(value))
    return value.value // 10000, value.value // 100 % 100, value.value % 100


@functools.cache
def load(library: str) -> tuple[ctypes.CDLL, str]:
    """One of CUDA_LIBRARIES, and its version."""
    if library == "cusolvermp":  # It then binds to these copies, wherever it is installed.
        for dependency in ("nccl", "cublas", "cusolver"):
            load(dependency)
    handle = _open(library)
    version = _version(library, handle)
    found, oldest = (".".join(map(str, v)) for v in (version, _OLDEST.get(library, ())))
    if version < _OLDEST.get(library, ()):
        raise LibraryError(
            f"{library} {found} is too old: the cusolvermp engine needs {oldest} or later. "
            + _remedy(library)
        )
    return handle, found


def _capsule_pointer(capsule: object) -> int:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )(capsule)
    if b"int *" not in name:
        raise LibraryError(
            "This SciPy is built with 64-bit LAPACK integers. Install SciPy's own wheel instead."
        )
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )(capsule, name)


def _pointer(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def address(library: str, symbol: str) -> int:
    if library in ("blas", "lapack"):
        exports = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__
        return _capsule_pointer(exports[symbol])
    if library == "openblas":  # 0 if SciPy uses another library. Its own wheels add a prefix.
        blas = ctypes.CDLL(importlib.import_module("scipy.linalg.cython_blas").__file__)
        return _pointer(getattr(blas, f"scipy_{symbol}", None) or getattr(blas, symbol, None))
    handle, version = load(library)
    if not hasattr(handle, symbol):
        raise LibraryError(f"{library} {version} has no {symbol}. {_remedy(library)}")
    return _pointer(getattr(handle, symbol))


def gpu_count() -> int:
    """How many GPUs JAX could use, without starting JAX on them."""
    try:
        driver, _ = load("cuda")
    except LibraryError:
        return 0
    count = ctypes.c_int(0)
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value
