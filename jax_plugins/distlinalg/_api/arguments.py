"""Checks and conversions that the public functions share. Errors are raised while tracing."""

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._jax.shardings import alike
from .._routines.lowering import plain_numpy

DTYPES = ("float32", "float64", "complex64", "complex128")
_HALVES = ("bfloat16", "float16")


def widened(dtype: Any) -> Any:
    """The type in which such an argument is computed."""
    return np.dtype("float32") if dtype.name in _HALVES else dtype


def narrowed[T](results: T, *arguments: Any) -> T:
    """The results of half-precision arguments, which were computed in float32, in their type."""
    types = [x.dtype for x in jax.tree.leaves(arguments) if getattr(x, "ndim", 0)]
    if not any(dtype.name in _HALVES for dtype in types):
        return results
    with plain_numpy():
        dtype = jnp.result_type(*types)
    return jax.tree.map(
        lambda y: y.astype(dtype) if y.dtype == "float32" and dtype.name in _HALVES else y, results
    )


def compiled[F: Callable[..., Any]](*arrays: str) -> Callable[[F], F]:
    """Compiles a function whose parameters are all static, but for the named `arrays`."""

    def decorate(function: F) -> F:
        names = inspect.signature(function).parameters
        static = [name for name in names if name not in arrays]

        @functools.wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with plain_numpy():
                results = function(*args, **kwargs)
            chosen = kwargs.get("preferred_element_type")
            return narrowed(results, (args, kwargs) if chosen is None else np.empty(1, chosen))

        jitted = jax.jit(traced, static_argnames=static, inline=jax.Inline.JAX_EARLY)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not kwargs.keys() <= names.keys():  # jit would take it for an array.
                return function(*args, **kwargs)  # which raises Python's own error
            ranges = {k: tuple(v) for k, v in kwargs.items() if k in static and isinstance(v, list)}
            return jitted(*args, **kwargs | ranges)  # jit must be able to hash them

        return cast(F, call)

    return decorate


def promote(function: str, *arguments: ArrayLike) -> list[jax.Array]:
    """The arguments as arrays of one floating-point type, chosen as jax.numpy.linalg does."""
    arrays = [jnp.asarray(x) for x in arguments]
    dtype = jnp.result_type(*arrays)
    if jnp.issubdtype(dtype, jnp.integer) or dtype == np.bool_:
        dtype = np.dtype("float64" if dtype.itemsize == 8 else "float32")
    dtype = widened(dtype)
    if dtype.name not in DTYPES:
        raise TypeError(
            f"{function} does not support {dtype.name}. Convert the arguments with astype to "
            f"one of: {', '.join(_HALVES + DTYPES)}."
        )
    return [_settled(jax.lax.convert_element_type(x, dtype)) for x in arrays]


def _settled(x: jax.Array) -> jax.Array:
    """x, with any sum that its sharding leaves pending ("unreduced") done."""
    sharding = jax.typeof(x).sharding
    if not (sharding.spec.unreduced or sharding.spec.reduced):
        return x
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.reshard(x, sharding.spec.update(unreduced=set(), reduced=set()))


def require_matrix(function: str, a: jax.Array) -> None:
    if a.ndim < 2:
        raise ValueError(f"{function} needs a matrix of shape (..., m, n), but got {a.shape}.")


def require_square(function: str, name: str, a: jax.Array) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{function} needs {name} of shape (..., n, n), but got {a.shape}.")


def square(function: str, a: ArrayLike) -> jax.Array:
    """The one argument of a function, promoted and checked."""
    (a,) = promote(function, a)
    require_square(function, "a matrix", a)
    return a


def require_choice(function: str, name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        valid = ", ".join(map(repr, choices))
        raise ValueError(f"{function} got {name}={value!r}. Valid: {valid}.")


def align(function: str, *arrays: jax.Array) -> list[jax.Array]:
    """Gives matrices the same number of batch dimensions, without broadcasting them."""
    batches = [x.shape[:-2] for x in arrays]
    try:
        rank = len(jnp.broadcast_shapes(*batches))
    except ValueError:
        shapes = " and ".join(map(str, batches))
        raise ValueError(f"{function} got batch shapes {shapes}, which do not broadcast.") from None
    return [jnp.expand_dims(x, range(rank + 2 - x.ndim)) for x in arrays]


def holds_vectors(a: jax.Array, b: jax.Array) -> bool:
    """Whether b is a vector, or what jax.scipy.linalg takes for a batch of vectors."""
    paired = a.ndim == b.ndim + 1 and b.ndim > 0 and b.shape[-1] == a.shape[-1]
    sizes = zip(a.shape[:-2], b.shape, strict=False)
    return b.ndim == 1 or (paired and all(1 in (m, n) or m == n for m, n in sizes))


def require_range(function: str, subset: Any, size: int) -> tuple[int, int]:
    if subset is None:
        return 0, size
    integers = np.shape(subset) == (2,) and all(isinstance(i, numbers.Integral) for i in subset)
    if not (integers and 0 <= subset[0] < subset[1] <= size):
        raise ValueError(
            f"{function} needs subset_by_index=(lo, hi), integers with 0 <= lo < hi <= {size}, "
            f"but got {subset}. The range is half-open."
        )
    return int(subset[0]), int(subset[1])


def as_system(
    function: str, a: jax.Array, b: jax.Array, *, vectors: bool
) -> tuple[list[jax.Array], Callable[[jax.Array], jax.Array]]:
    """a and b as aligned matrices, and the function that gives a solution the form of b."""
    require_square(function, "a matrix", a)
    columns = b[..., None] if vectors else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-1]:
        n = a.shape[-1]
        raise ValueError(
            f"{function} needs b of shape ({n},) or (..., {n}, k) for a matrix of shape "
            f"{a.shape}, but got {b.shape}. For a batch of vectors, pass b[..., None]."
        )
    return align(function, a, columns), lambda x: alike(x.squeeze(-1), b) if vectors else x
