"""Distributed, differentiable dense linear algebra for JAX.

What the functions share:

- Leading dimensions are a batch, and each matrix of it succeeds or fails by itself.
- The types are float32, float64, complex64 and complex128. bfloat16 and float16 are computed in
  float32, and returned in their own type. Integers become floats. Other types raise TypeError.
- `out_sharding` takes a `PartitionSpec` or a `NamedSharding`, or a tuple with one for each matrix
  that is returned. Anything else raises TypeError, and one that does not fit raises ValueError.
- Wrong arguments raise while tracing. A numerical failure gives NaN, on every device.

JAX imports this module in every process, so it loads nothing until a name is used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import *  # noqa: F403

__version__ = "0.2.0"

__all__ = [  # noqa: F405
    "Explanation",
    "Factorization",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "explain",
    "expm",
    "factorize",
    "funmh",
    "gaussian_logpdf",
    "hessenberg",
    "inv",
    "inverse_root",
    "load",
    "logm",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "make_mesh",
    "matmul",
    "matrix_rank",
    "options",
    "pinv",
    "polar",
    "qr",
    "save",
    "schur",
    "shard",
    "slogdet",
    "solve",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "svdvals",
]


def initialize() -> None:
    """Registers the custom-call targets and the hook for stock calls. JAX calls this at start."""
    import jax

    from . import _native

    _native.register()
    if not _native.supported_jax():
        return
    from . import _intercept

    _intercept.install()
    if jax.distributed.is_initialized():
        from . import _agreement

        _agreement.announce()


def __getattr__(name: str) -> Any:
    if name in ("ffi", "interop"):
        return importlib.import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import _native

    _native.require_supported_jax()
    globals()[name] = getattr(importlib.import_module("._api", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "ffi", "initialize", "interop"]
