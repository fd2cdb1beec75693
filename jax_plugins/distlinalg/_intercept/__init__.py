"""Routes stock JAX's linear algebra to the engines, where JAX would gather the matrix.

Only lowering is wrapped. Tracing, shapes, errors and derivative rules stay JAX's, and a call that
is not routed is lowered by JAX's own rule. The engines are not loaded until a program with several
devices holds such a call on a large array.
"""

import dataclasses
import functools
import threading
import warnings
from typing import Any

# _options adds to jit's cache key, which must happen before anything has been compiled.
from .. import _options  # noqa: F401
from .._jax import private

ROUTED = (
    *("cholesky", "triangular_solve", "lu", "qr", "geqrf", "householder_product"),
    *("eigh", "svd", "eig", "schur", "hessenberg"),
)
CPU_ONLY = "schur", "hessenberg"  # JAX has no rule for these on GPUs.
# These are wrapped only so that `explain` can list them.
_UNROUTED = "cholesky_update", "tridiagonal"

_lock = threading.Lock()
_installed = False
_obstacle: str | None = None


def obstacle() -> str | None:
    """Why stock calls are not routed in this process, whatever the options say."""
    return _obstacle


def switch_off(error: Exception) -> None:
    global _obstacle
    with _lock:
        first, _obstacle = _obstacle is None, _obstacle or f"{type(error).__name__}: {error}"
    if first:
        warnings.warn(
            f"jax-distlinalg-plugin cannot route stock JAX calls on this version of JAX "
            f"({_obstacle}). They will gather their matrices. Call the plugin's own functions, "
            "which still work, or upgrade it.",
            RuntimeWarning,
            stacklevel=1,
        )


def _lower_call(name: str, stock: Any, ctx: Any, /, *values: Any, **parameters: Any) -> Any:
    from .program import lower_call

    return lower_call(name, stock, ctx, values, parameters)


def _lacking(name: str, /, *_: Any, **__: Any) -> Any:
    raise NotImplementedError(
        f"JAX has no {name} on GPUs. jax-distlinalg-plugin stands in for it, but not "
        'with intercept="off", sorted eigenvalues, symbolic shapes or several platforms.'
    )


def _lower_program(stock: Any, name: str, jaxpr: Any, /, **keywords: Any) -> Any:
    from .program import lower_program

    return lower_program(functools.partial(stock, name, **keywords), jaxpr, keywords)


def install() -> None:
    """Wraps JAX's rules: all of them or none, and once."""
    global _installed
    with _lock:
        again, _installed = _installed, True
    if again:
        return
    try:
        for name in CPU_ONLY:
            private.fill_lowering(name, "cuda", functools.partial(_lacking, name))
        wrapped = [
            (
                table,
                primitive,
                dataclasses.replace(entry, rule=functools.partial(_lower_call, name, entry.rule)),
            )
            for name in (*ROUTED, *_UNROUTED, "jit")
            for table, primitive in private.lowering_tables(name)
            for entry in [table[primitive]]
        ]
        for _, primitive, _ in wrapped:
            private.lower_each_call(primitive)
        private.wrap_program_lowering(_lower_program)
    except (AttributeError, ImportError, LookupError, TypeError) as error:
        return switch_off(error)
    for table, primitive, entry in wrapped:
        table[primitive] = entry
