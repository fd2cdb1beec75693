"""Sends every family through one compiled call, in all three libraries, and lists the faults.

Order 0 compares values. Order 1 adds the gradient of a loss, which weights one result at random.
Order 2 differentiates both again in forward mode. The reference knows derivatives along one
direction, so the gradient and the Hessian are compared along it.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import jax
import numpy as np

from ... import _api as dl
from ..configuration import Configuration
from . import judge, reference, stock
from .families import FAMILIES, Source
from .series import Series
from .subjects import Results, Subject

type Call = Callable[[ModuleType, Any, Any, Any], Results]
type Pair = tuple[np.ndarray, np.ndarray]

_NEIGHBORS = 15


@dataclasses.dataclass
class Sample:
    label: str
    point: Pair  # a and b
    direction: Pair
    unit: np.ndarray
    exact: dict[str, Series]
    weighted: str  # the result that the loss depends on
    weights: Results


def _wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.result_type(x, np.longdouble))


def _rounded(x: Any, dtype: np.dtype) -> np.ndarray:
    """Without subnormal numbers, which some devices read as zero."""
    x, tiny = np.array(x, dtype), np.finfo(dtype).tiny
    for part in (x.real, x.imag) if dtype.kind == "c" else (x,):
        part[abs(part) < tiny] = 0
    return x


def _sample(call: Call, source: Source, label: str, a: np.ndarray, k: int, order: int) -> Sample:
    draw, dtype = source.draw, source.dtype
    a = _wide(_rounded(a, dtype))
    unit = 2 ** np.ceil(np.log2(abs(a).sum(1).max() or 1))
    rows, columns = abs(a).max(1, keepdims=True), abs(a).max(0)
    b = source.normal(source.m, k)
    b = (b * unit, b * rows, a @ source.normal(source.n, k))[draw.integers(3)]
    # A change of every entry, one that keeps the grading, or one that keeps the zeros too.
    sizes = (abs(a).max(), np.minimum(rows, columns), abs(a))[draw.integers(3)]
    changes = source.mirrored(source.normal() * sizes), source.normal(*b.shape) * abs(b)
    point, direction = ((_rounded(x, dtype), _rounded(y, dtype)) for x, y in ((a, b), changes))
    lines = (
        Series([_wide(x), _wide(dx), _wide(0 * x)][: order + 1])
        for x, dx in zip(point, direction, strict=True)
    )
    exact = call(reference, next(lines), next(lines), unit)

    weighted, real = str(draw.choice(list(exact))), np.finfo(dtype).dtype
    weights = {name: np.zeros(y.shape, dtype) for name, y in exact.items()}
    weight = source.normal(1, *exact[weighted].shape)[0] / abs(exact[weighted].value).max()
    weights[weighted] = _rounded(np.nan_to_num(weight, posinf=1, neginf=-1), dtype)
    return Sample(label, point, direction, np.array(unit, real), exact, weighted, weights)


def samples(call: Call, source: Source, k: int, order: int) -> Iterator[Sample]:
    """Each family at its own scale and at another, with k right-hand sides."""
    for name, family in FAMILIES.items():
        yield _sample(call, source, name, family(source), k, order)
        # LAPACK's margin for values. Any formula for a derivative multiplies by 1 / eps once more.
        a = source.scaled(family(source), margin=2 if order else 1)
        yield _sample(call, source, f"{name}, up to {float(abs(a).max()):.0e}", a, k, order)


def _results(
    call: Call, library: ModuleType, order: int, point: Any, direction: Any, unit: Any, weights: Any
) -> dict[str, Any]:
    def loss(point: Any) -> tuple[Any, Results]:
        results = call(library, point[0], point[1], unit)
        return sum((weights[name] * y).real.sum() for name, y in results.items()), results

    if order == 0:
        return {"value": loss(point)[1]}
    reverse = jax.grad(loss, has_aux=True)
    if order == 1:
        return dict(zip(("gradient", "value"), reverse(point), strict=True))
    (gradient, value), (hessian, tangent) = jax.jvp(reverse, (point,), (direction,))
    return {"value": value, "tangent": tangent, "gradient": gradient, "Hessian": hessian}


def _program(call: Call, library: ModuleType, order: int) -> Callable[..., dict[str, Any]]:
    def program(*arguments: Any) -> dict[str, Any]:
        # On a GPU, some of stock JAX's products would round to TensorFloat-32. Ours get no help.
        with jax.default_matmul_precision("highest" if library is stock else None):
            return _results(call, library, order, *arguments)

    return program


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *xs: np.stack(xs), *trees)


def _arguments(sample: Sample) -> tuple[Any, ...]:
    return sample.point, sample.direction, sample.unit, sample.weights


def _block_norms(a: np.ndarray) -> np.ndarray:
    """The norm of each diagonal block that stands alone, in that block's place."""
    cuts = [i for i in range(1, min(a.shape)) if not (a[:i, i:].any() or a[i:, :i].any())]
    norms = np.zeros(a.shape)
    for block in map(slice, [0, *cuts], [*cuts, None]):
        norms[block, block] = np.linalg.norm(a[block, block], 2)
    return norms


def _neighborhood(sample: Sample, source: Source, subject: Subject) -> Iterator[Sample]:
    """The sample, and others within the backward error that LAPACK's method may commit.

    That is eps of each entry. For a spectrum it is eps of the norm of each diagonal block. Blocked
    reflectors spread eps of a column over it once they mix rows, as LAPACK's do from order 128.
    """
    a, b = sample.point
    sizes = _block_norms(a) if subject.spectral else abs(a)
    if subject.generalized:
        sizes = np.broadcast_to(sizes.max(), a.shape)
    if sample.label.startswith(subject.reflects):
        sizes = np.broadcast_to(sizes.max(0), a.shape)
    yield sample
    for _ in range(_NEIGHBORS):
        da, db = source.mirrored(source.normal() * sizes), source.normal(*b.shape) * b
        point = _rounded(a + source.eps * da, a.dtype), _rounded(b + source.eps * db, b.dtype)
        yield dataclasses.replace(sample, point=point)


def _by_stock(program: Any, on: Configuration, groups: list[list[Sample]]) -> list[Any]:
    """A stack of results for each group. A GPU's libraries and LAPACK both set the standard."""
    runs = [sample for group in groups for sample in group]
    stacks = _stacked(list(map(_arguments, runs)))
    with dl.options(intercept="off"):
        each = jax.jit(lambda stacks: jax.lax.map(lambda x: program(*x), stacks))
        run = lambda device: jax.device_get(each(jax.device_put(stacks, device)))
        results = [run(jax.local_devices(backend="cpu")[0])]
        with contextlib.suppress(NotImplementedError):  # JAX has a Schur form on CPUs alone.
            results += [run(on.mesh.local_devices[0])] if on.on_gpu else []
    return [
        jax.tree.map(lambda *xs, i=i: np.concatenate([x[i] for x in xs]), *results)
        for i in np.arange(len(runs)).reshape(len(groups), -1)
    ]


def _measures(sample: Sample, found: dict[str, Any]) -> Iterator[tuple[str, Any, Any, Any]]:
    """Names, what a library found, the exact answers and their sizes. `found` may be a stack."""
    # A derivative may cancel to nothing. Directions are as large as the input, so its size counts
    # the value and the lower derivatives too.
    for k, kind in enumerate(("value", "tangent")):
        for name, y in found.get(kind, {}).items():
            terms = sample.exact[name].terms[: k + 1]
            yield f"{kind} of {name}", y, terms[k], sum(map(abs, terms))
    weights = sample.weights[sample.weighted]
    for k, kind in enumerate(("gradient", "Hessian"), 1):
        if kind in found:
            pairs = zip(found[kind], sample.direction, strict=True)
            along = sum((_wide(x) * dx).real.sum((-2, -1)) for x, dx in pairs)
            terms = [weights * term for term in sample.exact[sample.weighted].terms[: k + 1]]
            exact, size = k * terms[k].real.sum(), sum(map(np.linalg.norm, terms))
            yield f"{kind} through {sample.weighted}", along, exact, size


def faults(
    on: Configuration, subject: Subject, library: ModuleType, source: Source, k: int, order: int
) -> list[str]:
    """Where `library`, on the mesh and with the options in force, is worse than stock JAX."""
    call = subject.call
    with np.errstate(all="ignore"):
        drawn, n = list(samples(call, source, k, order)), max(source.m, source.n)
        groups = [list(_neighborhood(sample, source, subject)) for sample in drawn]
        theirs = _by_stock(_program(call, stock, order), on, groups)
        stacks, tree = jax.tree.flatten(_stacked(list(map(_arguments, drawn))))
        program = _program(call, library, order)
        ours = on.each(lambda *xs: program(*jax.tree.unflatten(tree, xs)), *stacks)
        found = []
        for i, sample in enumerate(drawn):
            mine = _measures(sample, jax.tree.map(lambda x, i=i: x[i], ours))
            others = (y for _, y, _, _ in _measures(sample, theirs[i]))
            for (name, y, exact, size), runs in zip(mine, others, strict=True):
                assert (y.dtype, y.shape) == (runs.dtype, runs.shape[1:]), f"the type of {name}"
                if sample.label == "benign":  # A wrong reference would let everything pass.
                    limit = 100 * judge.threshold(np.max(size), n, source.dtype)
                    assert abs(runs[0] - exact).max() < limit, f"the reference's {name} is off"
                lenient = subject.may_refuse or (subject.spectral and not name.startswith("value"))
                if fault := judge.fault(y, runs, exact, size, n, source.dtype, may_refuse=lenient):
                    found.append(f"{sample.label}: {name}{fault}")
    return found
