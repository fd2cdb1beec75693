"""Makes a primitive from its result types and its computation. The other rules follow."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from .. import _native, _options
from .._plan import Axes, Shape
from . import lowering
from .shardings import axes_of, broadcast_like, mesh_of, typed_like, vary_alike


@dataclasses.dataclass(frozen=True)
class Result:
    """The type of one problem's result."""

    shape: Shape
    dtype: Any
    operands: tuple[int, ...]  # those whose batch dimensions it has
    like: int | None = None  # the operand whose sharding it has,
    axes: tuple[Axes, ...] = ()  # or else the Explicit axes of its own dimensions
    summed: tuple[int, ...] = ()  # batch dimensions, counted from the end, that shrink to 1


def _aval(result: Result, avals: Sequence[Any]) -> Any:
    batches = [(avals[i].shape[:-2], axes_of(avals[i])[:-2]) for i in result.operands]
    shape = list(jnp.broadcast_shapes(*(sizes for sizes, _ in batches)))
    for dimension in result.summed:
        shape[dimension + 2] = 1
    wanted = [next((axes[d] for _, axes in batches if axes[d]), ()) for d in range(len(shape))]
    own = result.axes if result.like is None else axes_of(avals[result.like])[-2:]
    shape += result.shape
    wanted += own or [()] * len(result.shape)

    mesh = mesh_of(*avals)
    spec: list[Axes] = []
    for size, axes in zip(shape, wanted, strict=True):
        free = tuple(name for name in axes if not any(name in earlier for earlier in spec))
        spec.append(free if free and size % math.prod(map(mesh.shape.get, free)) == 0 else ())
    model = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    sharding = NamedSharding(mesh, PartitionSpec(*(axes or None for axes in spec)))
    return model.update(shape=tuple(shape), dtype=result.dtype, weak_type=False, sharding=sharding)


@contextlib.contextmanager
def under(options: _options.Options) -> Iterator[None]:
    """The setting for a derivative rule, which may run after its caller's own has ended."""
    with _options.exactly(options), lowering.plain_numpy():
        yield


class Operation:
    """A primitive. Calling it returns a list of results.

    `results(*avals, **parameters)` gives their types, and `compute(site, *arrays, **parameters)`
    their values, at lowering. Every call also carries the options in force when it was traced,
    and its derivative rules run under the same ones.
    """

    def __init__(
        self,
        name: str,
        results: Callable[..., Sequence[Result]],
        compute: Callable[..., Sequence[jax.Array]],
    ):
        self._results = results
        self._primitive = primitive = Primitive(f"distlinalg_{name}")
        primitive.multiple_results = True
        primitive.def_impl(self._eager)
        primitive.def_abstract_eval(self._abstract)
        batching.primitive_batchers[primitive] = self._batch
        for platform in (None, *_native.PLATFORMS):
            rule = functools.partial(lowering.lower, name, results, compute, platform)
            # Not cacheable, since lowering looks at where its operands come from.
            mlir.register_lowering(primitive, rule, platform=platform, cacheable=False)

    def __call__(self, *operands: jax.Array, **parameters: Any) -> list[jax.Array]:
        operands = tuple(vary_alike(*operands))
        return self._primitive.bind(*operands, options=_options.current(), **parameters)

    @functools.cache  # noqa: B019
    def _compiled(self, **parameters: Any) -> Callable[..., Any]:
        return jax.jit(functools.partial(self._primitive.bind, **parameters))

    def _eager(self, *operands: jax.Array, **parameters: Any) -> Any:
        with jax.disable_jit(False):
            return self._compiled(**parameters)(*operands)

    def _abstract(self, *avals: Any, options: _options.Options, **parameters: Any) -> list[Any]:
        return [_aval(result, avals) for result in self._results(*avals, **parameters)]

    def _batch(
        self, arrays: Sequence[jax.Array], dims: Sequence[int | None], **bound: Any
    ) -> tuple[list[jax.Array], list[int | None]]:
        operands = [
            x[None] if d is None else jnp.moveaxis(x, d, 0)
            for x, d in zip(arrays, dims, strict=True)
        ]
        outputs = self._primitive.bind(*operands, **bound)
        bound.pop("options")
        results = self._results(*map(jax.typeof, operands), **bound)
        mapped = [any(dims[i] is not None for i in result.operands) for result in results]
        return (
            [y if m else y.squeeze(0) for y, m in zip(outputs, mapped, strict=True)],
            [0 if m else None for m in mapped],
        )

    def derivative(self, rule: Callable[..., tuple[Sequence[Any], Sequence[Any]]]) -> None:
        """Takes rule(primals, tangents, **parameters) -> (results, tangents). None is zero."""

        def jvp(primals: Any, tangents: Any, *, options: _options.Options, **bound: Any) -> Any:
            with under(options):
                given = [None if type(t) is ad.Zero else t for t in tangents]
                outputs, slopes = rule(primals, given, **bound)
            return outputs, [
                ad.Zero(aval.to_tangent_aval()) if t is None else typed_like(t, aval)
                for aval, t in zip(map(jax.typeof, outputs), slopes, strict=True)
            ]

        ad.primitive_jvps[self._primitive] = jvp

    def adjoint(self, rule: Callable[..., jax.Array]) -> None:
        """Takes the adjoint of an operation with one result that is linear in one operand.

        In rule(g, *operands, **parameters), that operand is given by its type alone.
        """

        def transpose(cts: Any, *operands: Any, options: _options.Options, **bound: Any) -> Any:
            (linear,) = (i for i, x in enumerate(operands) if ad.is_undefined_primal(x))
            cotangents: list[Any] = [None] * len(operands)
            if type(cts[0]) is not ad.Zero:
                aval = operands[linear].aval
                known = [aval if i == linear else x for i, x in enumerate(operands)]
                with under(options):
                    # JAX's transpose is the conjugate of the adjoint.
                    ct = rule(cts[0].conj(), *known, **bound).conj()
                shared = tuple(d for d in range(aval.ndim - 2) if aval.shape[d] != ct.shape[d])
                cotangents[linear] = typed_like(
                    ct.sum(shared, keepdims=True) if shared else ct, aval
                )
            return cotangents

        ad.primitive_transposes[self._primitive] = transpose

    def linear(self) -> None:
        """Declares the operation to be linear in its first operand, and so its own derivative."""
        self.derivative(lambda xs, ts, **bound: (self(*xs, **bound), self(ts[0], *xs[1:], **bound)))


def add(a: jax.Array | None, b: jax.Array | None) -> Any:
    """The sum, with b's sharding where their Explicit ones differ. None is zero."""
    if a is None or b is None:
        return b if a is None else a
    b = jnp.broadcast_to(b, jnp.broadcast_shapes(a.shape, b.shape))
    return broadcast_like(a, b) + b
