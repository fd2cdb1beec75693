"""Makes a JAX primitive of each kind of request. Batching, sharding and lowering follow."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeGuard

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import NamedSharding, PartitionSpec

from .. import _native, _options
from .._jax.shardings import axes_of, broadcast_like, mesh_of, typed_like, vary_alike
from .._plan import Axes, Shape
from . import lowering
from .lowering import Computation

# A field of a result: an array; or its type, its tangent or one rank's part. None if not wanted.
type Value = Any
type Arrays = Sequence[jax.Array]
type Tangents = Sequence[Any]  # None is zero


@dataclasses.dataclass(frozen=True)
class Typed:
    """The type of one problem's result."""

    shape: Shape
    dtype: Any
    operands: tuple[int, ...] = (0,)  # those whose batch dimensions it has
    like: int | None = None  # the operand whose sharding it has,
    axes: tuple[Axes, ...] = ()  # or else the Explicit axes of its own dimensions
    summed: tuple[int, ...] = ()  # batch dimensions, counted from the end, that shrink to 1
    exact: bool = False  # whether the engine itself is to put it on those axes, which may be Auto


def _aval(result: Typed, avals: Sequence[Any]) -> Any:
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
        taken = sum(spec, mesh.auto_axes)
        free = tuple(name for name in axes if name not in taken)
        spec.append(free if free and size % math.prod(map(mesh.shape.get, free)) == 0 else ())
    model = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    sharding = NamedSharding(mesh, PartitionSpec(*(axes or None for axes in spec)))
    return model.update(shape=tuple(shape), dtype=result.dtype, weak_type=False, sharding=sharding)


@contextlib.contextmanager
def under(options: _options.Options) -> Iterator[None]:
    """The setting for a derivative rule, which may run after its caller's own has ended."""
    with _options.exactly(options), lowering.plain_numpy():
        yield


@dataclasses.dataclass(frozen=True)
class Routine[R](Computation[R]):
    """A request, whose fields are its static parameters. Calling it on operands gives an R.

    R is an array, or a named tuple of them. Every call also carries the options in force when it
    was traced, and its derivative rules run under the same ones.
    """

    name: ClassVar[str]
    # For a linear routine: how many of its last operands only choose among linear maps.
    fixed_operands: ClassVar[int] = 0
    _primitive: ClassVar[Primitive]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            return
        cls._primitive = primitive = Primitive(f"distlinalg_{cls.name}")
        primitive.multiple_results = True
        primitive.def_impl(_eager)
        primitive.def_abstract_eval(_abstract)
        batching.primitive_batchers[primitive] = _batch
        ad.primitive_jvps[primitive] = _jvp
        ad.primitive_transposes[primitive] = _transpose
        partial_eval.dce_rules[primitive] = _drop_unused
        for platform in (None, *_native.PLATFORMS):
            rule = functools.partial(lowering.lower, cls.name, platform)
            # Not cacheable, since lowering looks at where its operands come from.
            mlir.register_lowering(primitive, rule, platform=platform, cacheable=False)

    def __call__(self, *operands: jax.Array) -> R:
        operands = tuple(vary_alike(*operands))
        outputs = self._primitive.bind(*operands, request=self, options=_options.current())
        return jax.tree.unflatten(jax.tree.structure(self.results(*operands)), outputs)

    def jvp(self, primals: Arrays, tangents: Tangents) -> tuple[R, Any]:
        """The results and their tangents. By default the routine is linear."""
        tangents = tangents[: len(tangents) - self.fixed_operands]
        moves = any(t is not None for t in tangents)
        return self(*primals), self.along(primals, tangents) if moves else None

    def along(self, primals: Arrays, tangents: Tangents) -> R:
        """Its derivative along tangents of its leading operands, in which it is linear."""
        given = (jax.typeof(x) if t is None else t for x, t in zip(primals, tangents, strict=False))
        return self(*map(instantiated, given), *primals[len(tangents) :])

    def adjoint(self, g: R, /, *operands: Any) -> Sequence[Any]:
        """A cotangent for each leading operand. Those in which it is linear are given as types.

        Among the results and the fields of g, a type or None stands for zero.
        """
        raise NotImplementedError(f"{self.name} is not linear, so it has no transpose.")

    def for_last_result(self) -> Self:
        """Under jit, the request in its place if the program uses no other of its results."""
        return self


def _types(request: Routine[Any], avals: Sequence[Any]) -> list[Typed]:
    return jax.tree.leaves(request.results(*avals))


def _abstract(*avals: Any, request: Routine[Any], options: _options.Options) -> list[Any]:
    return [_aval(result, avals) for result in _types(request, avals)]


@functools.cache
def _compiled(request: Routine[Any], options: _options.Options) -> Callable[..., Any]:
    return jax.jit(functools.partial(request._primitive.bind, request=request, options=options))


def _eager(*operands: jax.Array, request: Routine[Any], options: _options.Options) -> Any:
    checks = {"nan": jnp.isnan} if jax.debug_nans.value else {}
    checks |= {"inf": jnp.isinf} if jax.debug_infs.value else {}
    # On finding NaN, jit would run its function step by step, and so come back here for ever.
    with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        results = _compiled(request, options)(*operands)
        for name, find in checks.items():
            if any(find(y).any() for y in results):
                raise FloatingPointError(
                    f"invalid value ({name}) encountered in {request._primitive}"
                )
    return results


def _batch(arrays: Arrays, dims: Any, *, request: Routine[Any], options: _options.Options) -> Any:
    operands = [
        x[None] if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(arrays, dims, strict=True)
    ]
    outputs = request._primitive.bind(*operands, request=request, options=options)
    mapped = [any(dims[i] is not None for i in x.operands) for x in _types(request, operands)]
    return (
        [y if m else y.squeeze(0) for y, m in zip(outputs, mapped, strict=True)],
        [0 if m else None for m in mapped],
    )


def _jvp(primals: Any, tangents: Any, *, request: Routine[Any], options: _options.Options) -> Any:
    with under(options):
        given = [None if type(t) is ad.Zero else t for t in tangents]
        results, slopes = request.jvp(primals, given)
    tree: Any
    outputs, tree = jax.tree.flatten(results)
    slopes = [None] * len(outputs) if slopes is None else tree.flatten_up_to(slopes)
    return outputs, [
        ad.Zero(aval.to_tangent_aval()) if t is None else typed_like(t, aval)
        for aval, t in zip(map(jax.typeof, outputs), slopes, strict=True)
    ]


def _transpose(cts: Any, *operands: Any, request: Routine[Any], options: _options.Options) -> Any:
    cotangents: list[Any] = [None] * len(operands)
    if all(type(ct) is ad.Zero for ct in cts):
        return cotangents
    known = [x.aval if ad.is_undefined_primal(x) else x for x in operands]
    with under(options):
        # JAX's transpose is the conjugate of the adjoint.
        gs = [ct.aval if type(ct) is ad.Zero else ct.conj() for ct in cts]
        g = jax.tree.unflatten(jax.tree.structure(request.results(*known)), gs)
        for i, ct in enumerate(request.adjoint(g, *known)):
            if is_array(ct) and ad.is_undefined_primal(operands[i]):
                cotangents[i] = _summed_to(ct.conj(), known[i])
    return cotangents


def _drop_unused(wanted: Sequence[bool], *others: Any) -> Any:
    equation = others[-1]  # JAX 0.12 has put an argument before it.
    if not any(wanted):
        return [False] * len(equation.invars), None
    if not any(wanted[:-1]):
        request = equation.params["request"].for_last_result()
        equation = equation.replace(params=equation.params | {"request": request})
    return [True] * len(equation.invars), equation


def is_array(x: Any) -> TypeGuard[jax.Array]:
    """Whether it is a value, and not a type or None that stands for zero."""
    return isinstance(x, jax.Array)


def instantiated(x: Any) -> jax.Array:
    """An array as it is, or zeros of a type."""
    return ad.zeros_like_aval(x) if isinstance(x, jax.core.ShapedArray) else x


def _summed_to(ct: jax.Array, aval: Any) -> jax.Array:
    shared = tuple(d for d in range(aval.ndim - 2) if aval.shape[d] != ct.shape[d])
    return typed_like(ct.sum(shared, keepdims=True) if shared else ct, aval)


def jvp(
    f: Callable[..., Any], primals: Sequence[jax.Array], tangents: Sequence[Any], **keywords: Any
) -> Any:
    """`jax.jvp`, where a tangent may be None."""
    moving = [i for i, t in enumerate(tangents) if t is not None]

    def of_moving(*xs: jax.Array) -> Any:
        given = dict(zip(moving, xs, strict=True))
        return f(*(given.get(i, x) for i, x in enumerate(primals)))

    point, direction = ([xs[i] for i in moving] for xs in (primals, tangents))
    return jax.jvp(of_moving, point, direction, **keywords)


def add(a: jax.Array | None, b: jax.Array | None) -> Any:
    """The sum, with b's sharding where their Explicit ones differ. None is zero."""
    if a is None or b is None:
        return b if a is None else a
    b = jnp.broadcast_to(b, jnp.broadcast_shapes(a.shape, b.shape))
    return broadcast_like(a, b) + b
