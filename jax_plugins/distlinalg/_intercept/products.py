"""Routes large products, transposes and permutations, whose operands XLA gathers on many meshes.

One rule serves inside JAX's own linear algebra functions and, with intercept="all", in the whole
program. A transpose beside a product becomes a part of it, and moves no data. That holds for the
plugin's own products under any option.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, Var, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import mlir

from .. import _options
from .._api.arguments import widened
from .._jax.shardings import matrix_axes
from .._plan import Axes
from .._routines.matmul import Matmul
from .._routines.rearrange import adjoint, permute
from .._routines.routine import under
from . import functions
from .rewriting import rerouted, with_inner, with_steps

type Function = Callable[..., jax.Array]
type Large = Callable[[Any], bool]  # whether steps on an array of this type are routed


def _transposed(x: jax.Array) -> jax.Array:
    return adjoint(x).conj()


# JAX lowers a custom_jvp call as a function of its own, in which a routine could not see how its
# operands are sharded.
_inline_p = Primitive("distlinalg_inlined")
_inline_p.multiple_results = True
_inline_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
mlir.register_lowering(
    _inline_p,
    lambda ctx, *values, jaxpr: mlir.lower_fun(jaxpr_as_fun(jaxpr))(ctx, *values),
    cacheable=False,
)


class _View(NamedTuple):
    """A variable, perhaps transposed or conjugated."""

    source: Any
    transposed: bool = False
    conjugated: bool = False

    def then(self, transposed: bool, conjugated: bool) -> "_View":
        return _View(self.source, self.transposed != transposed, self.conjugated != conjugated)


@dataclasses.dataclass(frozen=True)
class _Product:
    left: _View
    right: _View
    options: Any = None  # if it is the plugin's own
    summed: tuple[int, ...] = ()
    exact: tuple[Axes, ...] | None = None  # the axes of its result, if they are prescribed

    def then(self, transposed: bool, conjugated: bool) -> "_Product":
        left, right = (x.then(transposed, conjugated) for x in (self.left, self.right))
        left, right = (right, left) if transposed else (left, right)
        return dataclasses.replace(
            self, left=left, right=right, exact=None if transposed else self.exact
        )

    def multiply(self, aval: Any, *factors: jax.Array) -> jax.Array:
        dtype = np.result_type(*(widened(x.dtype) for x in (aval, *factors)))
        a, b = (
            jnp.expand_dims(x.conj() if flip != conjugated else x, range(aval.ndim - x.ndim))
            for x, (_, flip, conjugated) in zip(factors, (self.left, self.right), strict=True)
        )
        flips = self.left.transposed, self.right.transposed
        product = Matmul(flips, self.summed, self.exact or matrix_axes(aval), bool(self.exact))
        with under(self.options or _options.current()):
            return product(a.astype(dtype), b.astype(dtype)).astype(aval.dtype)


def _product(equation: Any, large: bool) -> _Product | None:
    parameters, views = equation.params, list(map(_View, equation.invars))
    if isinstance(request := parameters.get("request"), Matmul):
        left, right = (x.then(flip, flip) for x, flip in zip(views, request.adjoints, strict=True))
        exact = request.axes if request.exact else None
        return _Product(left, right, parameters["options"], request.summed, exact)
    if equation.primitive.name != "dot_general" or not large:
        return None
    a, b, c = (x.aval for x in (*equation.invars, *equation.outvars))
    (of_a, of_b), batches = parameters["dimension_numbers"]
    # Stacks of matrices, or a stack times one matrix.
    paired = a.ndim == b.ndim and all(tuple(x) == tuple(range(a.ndim - 2)) for x in batches)
    shared = b.ndim == 2 and not batches[0] and tuple(of_a) == (a.ndim - 1,)
    floating = all(np.issubdtype(widened(x.dtype), np.inexact) for x in (a, b, c))
    plain = floating and min(x.dtype.itemsize for x in (a, b, c)) > 1
    plain &= not c.sharding.spec.unreduced
    if not ((paired or shared) and plain and len(of_a) == 1 and a.ndim > 1):
        return None
    flips = of_a[0] != a.ndim - 1, of_b[0] == b.ndim - 1
    return _Product(views[0].then(flips[0], False), views[1].then(flips[1], False))


def _turn(equation: Any) -> tuple[bool, bool] | None:
    """Whether it transposes matrices and whether it conjugates them, if it does one alone."""
    name, order = equation.primitive.name, equation.params.get("permutation")
    if name == "transpose" and tuple(order) == (
        *range(len(order) - 2),
        len(order) - 1,
        len(order) - 2,
    ):
        return True, False
    return (False, True) if name == "conj" and equation.params["input_dtype"].kind == "c" else None


def _transpose(a: Any, *, permutation: Any) -> Function | None:
    """Dimensions of size 1, which `vmap` leaves in JAX's solves, may go anywhere."""
    kept = [d for d in range(a.ndim) if a.shape[d] > 1]
    if len(kept) < 2 or [d for d in permutation if d in kept] != kept[:-2] + kept[:-3:-1]:
        return None
    shape = [a.shape[d] for d in permutation]
    return lambda x: _transposed(x.reshape([a.shape[d] for d in kept])).reshape(shape)


def _permuted(x: jax.Array, index: jax.Array, *, axis: int, undo: bool) -> jax.Array:
    """Along one of the two long dimensions of x."""
    rows = functools.partial(permute, order=index[:, 0].astype(jnp.int32), undo=undo)
    if math.prod(x.shape[:axis]) == 1:
        return rows(x.reshape(x.shape[axis], -1)).reshape(x.shape)
    return _transposed(rows(_transposed(x.reshape(-1, x.shape[axis])))).reshape(x.shape)


def _scattered(x: jax.Array, index: jax.Array, y: jax.Array, *, axis: int) -> jax.Array:
    """x plus y with its permutation undone.

    Only a caller's pivots that are out of range can make an index repeat. The result is then NaN.
    """
    valid = (jnp.sort(index[:, 0]) == jnp.arange(len(index))).all()
    return x + jnp.where(valid, _permuted(y, index, axis=axis, undo=True), jnp.nan)


def _permuted_axis(avals: list[Any], indexed: Any, window: Any) -> int | None:
    """The axis along which a gather or scatter moves whole slices, as many as there are."""
    a, index, moved = avals
    if len(indexed) != 1 or moved.shape != a.shape or sum(size > 1 for size in a.shape) != 2:
        return None
    (axis,), others = indexed, tuple(d for d in range(a.ndim) if d not in indexed)
    return axis if index.shape == (a.shape[axis], 1) and tuple(window) == others else None


def _replacement(equation: Any) -> Function | None:
    name, parameters = equation.primitive.name, equation.params
    operands, result = [v.aval for v in equation.invars], equation.outvars[0].aval
    if result.sharding.mesh.explicit_axes:  # Their types leave these steps nothing to gather.
        return None
    if name == "transpose":
        return _transpose(*operands, **parameters)
    numbers = parameters.get("dimension_numbers")
    if name == "gather":
        axis = _permuted_axis([*operands, result], numbers.start_index_map, numbers.offset_dims)
        if axis is not None:
            return functools.partial(_permuted, axis=axis, undo=False)
    if name == "scatter-add":
        indexed, window = numbers.scatter_dims_to_operand_dims, numbers.update_window_dims
        if (axis := _permuted_axis(operands, indexed, window)) is not None:
            return functools.partial(_scattered, axis=axis)
    return None


def _is_large(equation: Any, large: Large | None) -> bool:
    def squeezed(aval: Any) -> Any:
        shape = tuple(size for size in getattr(aval, "shape", ()) if size != 1)
        dtype = getattr(aval, "dtype", np.dtype("int32"))
        product = equation.primitive.name == "dot_general"
        return jax.ShapeDtypeStruct(shape, widened(dtype) if product else dtype)

    names = "dot_general", "transpose", "gather", "scatter-add"
    if large is None or equation.primitive.name not in names:
        return False
    return any(large(squeezed(v.aval)) for v in (*equation.invars, *equation.outvars))


def _is_ours(call: Any) -> bool:
    return not call.effects and calls_plugin(call.params["call_jaxpr"])


def _steps(jaxpr: Any, large: Large | None) -> Iterator[Any]:
    """The new equations, among which are some that nothing uses any more."""
    used = [v for equation in jaxpr.eqns for v in equation.invars] + list(jaxpr.outvars)
    uses = collections.Counter(v for v in used if isinstance(v, Var))
    views: dict[Any, _View] = {}
    products: dict[Any, _Product] = {}  # those with one use

    def seen_through(x: _View) -> _View:
        known = views.get(x.source) if isinstance(x.source, Var) else None
        return known.then(*x[1:]) if known and known.transposed else x

    for equation in jaxpr.eqns:
        is_large, turn = _is_large(equation, large), _turn(equation)
        given = product = _product(equation, is_large)
        if product:
            left, right = map(seen_through, (product.left, product.right))
            product = dataclasses.replace(product, left=left, right=right)
        elif turn and isinstance(source := equation.invars[0], Var):
            product = products[source].then(*turn) if source in products else None
            if not product:
                views[equation.outvars[0]] = views.get(source, _View(source)).then(*turn)
        if product and uses[equation.outvars[0]] == 1:
            products[equation.outvars[0]] = product
        # A product that gains no transpose stays as it is, if it is the plugin's.
        if product and (is_large or (product != given and turn != (False, True))):
            function = functools.partial(product.multiply, equation.outvars[0].aval)
            yield rerouted(equation, function, [product.left.source, product.right.source])
        elif is_large and (replacement := _replacement(equation)):
            yield rerouted(equation, replacement, equation.invars)
        elif equation.primitive.name == "shard_map" or (large and functions.is_replaced(equation)):
            yield equation
        elif equation.primitive.name == "custom_jvp_call" and _is_ours(equation):
            body = rewritten(equation.params["call_jaxpr"], large)
            yield equation.replace(primitive=_inline_p, params={"jaxpr": body})
        else:
            yield with_inner(equation, lambda inner: _steps(inner, large))


def rewritten(value: Any, large: Large | None) -> Any:
    """A jaxpr, or a parameter that may hold some, with those steps replaced; or the same object."""
    return with_steps(value, lambda jaxpr: _steps(jaxpr, large))


def calls_plugin(jaxpr: Any) -> bool:
    return any(
        "request" in equation.params or any(map(calls_plugin, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )
