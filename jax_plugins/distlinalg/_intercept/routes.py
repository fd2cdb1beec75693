"""Decides whether a stock call is routed, and gives its results in the stock primitive's form."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .. import _explanation, _options
from .._api.arguments import DTYPES
from .._api.spectra import any_svd
from .._jax.shardings import alike, mesh_of
from .._native import devices
from .._plan.specs import SHARD_SCOPE, warn_if_replicated
from .._routines.cholesky import Cholesky
from .._routines.column_pivots import pivoted
from .._routines.eig import Eig
from .._routines.eigh import Eigh
from .._routines.lowering import lower_function, site_of
from .._routines.lu import LU
from .._routines.qr import QR
from .._routines.rearrange import adjoint, flipped
from .._routines.reflectors import HouseholderProduct, PackedHessenberg
from .._routines.schur import Schur
from .._routines.svd import SVD
from .._routines.triangular import Substitute
from . import functions, products

# The requests here keep JAX's conventions: an infinite pivot masks its row, NaN is not spread, and
# R has the signs of Householder's method.


def _triangular_solve(
    a: jax.Array,
    b: jax.Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[jax.Array]:
    def flip(x: jax.Array) -> jax.Array:
        y = x.conj() if transpose_a != conjugate_a else x
        return y if left_side else adjoint(y)

    solve = Substitute(lower, (transpose_a == left_side,), unit_diagonal, strict=False)
    return [alike(flip(solve(a, flip(b))), b)]


def _with_real_part(x: jax.Array, real: jax.Array) -> jax.Array:
    return lax.complex(real, x.imag) if jnp.iscomplexobj(x) else real


def _lu(a: jax.Array) -> list[jax.Array]:
    # In LAPACK an infinite pivot masks its row and column, and a solution is finite. The engines
    # take finite matrices only, so a huge number stands in for each infinite entry. If any of them
    # spreads or cancels, the factors are NaN.
    limits = jnp.finfo(a.dtype)
    huge, infinite = limits.max / 16, jnp.isinf(a.real)
    stand_ins = infinite.sum((-2, -1), jnp.int32, keepdims=True)
    finite = _with_real_part(a, jnp.where(infinite, jnp.sign(a.real) * huge, a.real))
    factors, pivots, _ = LU()(finite)
    found = (stand_ins > 0) & (abs(factors.real) > huge * limits.eps**2)
    intact = found.sum((-2, -1), jnp.int32, keepdims=True) == stand_ins
    real = jnp.where(intact, jnp.where(found, factors.real * jnp.inf, factors.real), jnp.nan)
    order = lax.linalg.lu_pivots_to_permutation(pivots, a.shape[-2])
    return [_with_real_part(factors, real), pivots, order]


def _qr(a: jax.Array, *, full_matrices: bool, pivoting: bool, **_: Any) -> list[jax.Array]:
    a, *order = pivoted(a) if pivoting else [a]
    return [*QR("complete" if full_matrices else "reduced", reflectors=True)(a)[:2], *order]


def _geqrf(a: jax.Array) -> list[jax.Array]:
    _, _, transposed, tau = QR("raw", raw_axes=flipped(a))(a)
    return [adjoint(transposed).conj(), tau]


def _householder_product(a: jax.Array, tau: jax.Array) -> list[jax.Array]:
    missing = [(0, 0)] * (tau.ndim - 1) + [(0, a.shape[-1] - tau.shape[-1])]
    return [HouseholderProduct()(a, jnp.pad(tau, missing)[..., None])]


def _eigh(a: jax.Array, *, lower: bool, **_: Any) -> list[jax.Array]:
    pairs = Eigh("lower" if lower else "upper", upward=not lower)(a)
    return [pairs.vectors, pairs.values]


def _svd(a: jax.Array, *, full_matrices: bool, compute_uv: bool, **_: Any) -> list[jax.Array]:
    if not compute_uv:
        return [SVD("values")(a if a.shape[-2] >= a.shape[-1] else adjoint(a)).s]
    u, s, vh = any_svd(a, full=full_matrices)
    return [s, u, vh]


_ROUTES: dict[str, Callable[..., list[jax.Array]]] = {
    "cholesky": lambda a: [Cholesky("lower", lower=True, strict=False)(a).factor],
    "triangular_solve": _triangular_solve,
    "lu": _lu,
    "qr": _qr,
    "geqrf": _geqrf,
    "householder_product": _householder_product,
    "hessenberg": lambda a: list(PackedHessenberg()(a)),
    "eigh": _eigh,
    "svd": _svd,
    "eig": lambda a, *, compute_left_eigenvectors, compute_right_eigenvectors, **_: jax.tree.leaves(
        Eig(compute_left_eigenvectors, compute_right_eigenvectors)(a)
    ),
    "schur": lambda a, *, compute_schur_vectors, **_: list(Schur()(a)[: 1 + compute_schur_vectors]),
}
_KNOWN = {
    *("pivoting", "algorithm", "subset_by_index"),
    *("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"),
    *("full_matrices", "use_magma", "sort_eigenvalues", "compute_uv"),
    *("compute_left_eigenvectors", "compute_right_eigenvectors", "enable_eigvec_derivs"),
    *("implementation", "compute_schur_vectors", "sort_eig_vals", "select_callable"),
}


def _unfit(aval: Any) -> str | None:
    """Why a call is not routed for an operand of this type, if it is not."""
    shape, order = getattr(aval, "shape", ()), _options.current().min_size
    if len(shape) < 2 or 0 in shape or math.prod(shape[-2:]) < order**2:
        return f"the matrix is smaller than min_size={order}"
    return None if aval.dtype.name in DTYPES else f"the engines do not take {aval.dtype}"


def _large(aval: Any) -> bool:
    return _unfit(aval) is None


def _special(shape: Sequence[int], parameters: Any) -> str | None:
    """What a call asks for that only JAX's own rule gives, or refuses."""
    if parameters.get("sort_eig_vals"):
        return "it asks for sorted eigenvalues"
    if parameters.get("implementation") or (parameters.get("pivoting") and parameters["use_magma"]):
        return "it names a library"
    if parameters.get("algorithm") not in (None, lax.linalg.SvdAlgorithm.DEFAULT):
        return "it names an algorithm"
    if parameters.get("subset_by_index") not in (None, (0, min(shape[-2:]))):
        return "it asks for a part of the spectrum"
    return None


def _undistributed(ctx: Any, aval: Any, value: Any) -> str | None:
    """Why the devices would not share each matrix of this operand, if they would not."""
    options = _options.current()
    if len(ctx.module_context.platforms) > 1:
        return "the program is for several platforms"
    if options.engine == "local":
        return "the engine option is local"
    site = site_of("", None, ctx.replace(avals_in=[aval], avals_out=[]), [value], options)
    if site.typed.explicit_axes:
        return "the mesh has Explicit axes"
    if not site.machine.axes:
        return "shard_map has taken every axis" if site.typed.manual_axes else "it has no mesh"
    if (plan := site.outline(aval.shape, "auto")).grid.size == 1:
        return plan.reason
    if _explanation.explaining():  # Otherwise a missing library shows as the call is lowered.
        devices.load_libraries(
            site.outline(aval.shape, options.engine).engine, site.machine.platform
        )
    return None


def _replaced(ctx: Any, parameters: Any) -> Any:
    whole = functions.replacement(parameters, ctx.avals_in)
    return whole and (lambda ctx, *values, **_: lower_function(whole, ctx, *values))


def stand_in(name: str, ctx: Any, parameters: Any) -> Any:
    """A rule, at any size and on any mesh, for a call that JAX cannot lower. There may be none."""
    if parameters.get("sort_eig_vals") or any(x.dtype.name not in DTYPES for x in ctx.avals_in):
        return None
    if name == "jit":
        return _replaced(ctx, parameters)
    return functools.partial(lower_function, _ROUTES[name])


def choose(name: str, stock: Any, ctx: Any, values: Sequence[Any], parameters: Any) -> Any:
    """The rule that routes this call, or the reason why there is none."""
    if name == "jit":
        pairs = [pair for pair in zip(ctx.avals_in, values, strict=False) if _large(pair[0])]
        if not pairs:
            return "it has no large matrix"
        if reason := _undistributed(ctx, *pairs[0]):
            return reason
        if whole := _replaced(ctx, parameters):
            return whole
        jaxpr = products.rewritten(parameters["jaxpr"], _large)
        return lambda ctx, *values, **given: stock(ctx, *values, **given | {"jaxpr": jaxpr})

    if unknown := set(parameters) - _KNOWN:
        raise TypeError(f"{name} has the new parameters {sorted(unknown)}")
    aval = ctx.avals_in[0]
    reason = _unfit(aval) or _special(aval.shape, parameters)
    reason = reason or _undistributed(ctx, aval, values[0])
    return reason or functools.partial(lower_function, _ROUTES[name])


def whole_program(jaxpr: Any, everything: bool) -> Any:
    return products.rewritten(jaxpr, _large if everything else None)


def warn_of_uneven_results(jaxpr: Any, routed: bool, keywords: Any) -> None:
    """JAX returns arrays in even shards only."""
    typed = [
        aval
        for aval in (*keywords["in_avals"], *keywords["out_avals"])
        if hasattr(aval, "sharding")
    ]
    mesh = mesh_of(*typed)
    results = [aval for aval in jaxpr.out_avals if getattr(aval, "ndim", 0) > 1]
    placed = (x for x in jaxpr.eqns if x.primitive.name == "sharding_constraint")
    if shard := next((x for x in placed if SHARD_SCOPE in str(x.source_info.name_stack)), None):
        mesh = shard.params["sharding"].mesh if mesh.empty else mesh
    if results and not mesh.empty and (routed or shard or products.calls_plugin(jaxpr)):
        for aval in results:
            warn_if_replicated(aval, mesh)
