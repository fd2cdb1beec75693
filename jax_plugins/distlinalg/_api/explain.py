"""Shows the plans and the memory of a program without running it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Mesh

from .. import _explanation, _native
from .._explanation import Operation
from .._jax import compiling, private
from .._native import devices
from .._plan.report import format_bytes
from . import gathers
from .findings import Finding

_JITTED: Any = type(jax.jit(lambda: None))


class Explanation(str):
    """The text that `explain` returns, with its figures as attributes.

    Attributes:
      peak_bytes: the most that the program holds on each device: its arguments, its results, XLA's
        temporaries and `workspace_bytes`.
      workspace_bytes: an estimate of what native code takes beyond XLA's buffers. It is the
        largest of the operations'.
      fits: whether `peak_bytes` is within the memory of one of this machine's devices. None if
        that cannot be told: the memory is not known, or only an estimate is within it.
      compiled: whether XLA compiled the program. If not, `peak_bytes` is a rough estimate, there
        are no findings, and the text says why.
      operations: a record for each call of linear algebra, with its `name`, `operands`, `engine`
        (None for a stock call that is not routed), `reason`, `grid`, `block_size`, `steps`,
        `bytes_exchanged` and `workspace_bytes`.
      findings: a record for each line that gathers or replicates a large array, the largest
        first, with its `file`, `line`, `kind`, `shape`, `bytes_per_device` and `remedy`.

    Examples:
      >>> report = dl.explain(dl.inv, dl.shard(np.eye(64, dtype="float32"), dl.make_mesh()))
      >>> isinstance(report, str), report.peak_bytes > report.workspace_bytes
      (True, True)
      >>> report.operations[0].operands[0].shape
      (64, 64)
    """

    peak_bytes: int
    workspace_bytes: int
    fits: bool | None
    compiled: bool
    operations: tuple[Operation, ...]
    findings: tuple[Finding, ...]


def _trace(f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not callable(f):
        raise TypeError(f"explain needs a function and then its arguments, but got a {type(f)}.")
    if isinstance(f, functools.partial) and isinstance(f.func, _JITTED):
        f, args, kwargs = f.func, (*f.args, *args), f.keywords | kwargs
    if isinstance(f, _JITTED):
        return f.trace(*args, **kwargs)
    leaves, tree = jax.tree.flatten((args, kwargs))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if hasattr(leaf, "shape")}

    def program(arrays: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(tree, [arrays.get(i, x) for i, x in enumerate(leaves)])
        return f(*args, **kwargs)

    return jax.jit(program).trace(arrays)


def _device(arguments: Any) -> Any:
    """One that is like the program's."""
    meshes = (
        getattr(getattr(x, "sharding", None), "mesh", None) for x in jax.tree.leaves(arguments)
    )
    return next((m.devices.flat[0] for m in meshes if isinstance(m, Mesh)), jax.local_devices()[0])


def _lower(traced: Any, platform: str) -> tuple[Any, tuple[Operation, ...]]:
    with _explanation.collect() as operations:
        return private.lower_anew(traced, platform), tuple(operations)


def _listed(operations: Sequence[Operation]) -> str:
    nothing = "No operation of jax_plugins.distlinalg affects the result."
    return "\n".join(map(str, operations)) or nothing


def plans(f: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """The part of `explain`'s text that lists the operations, for which nothing is compiled."""
    platform = _native.platform_of(_device((args, kwargs)))
    return _listed(_lower(_trace(f, args, kwargs), platform)[1])


def _buffers(executable: Any) -> tuple[int, str]:
    """Their bytes on each device, and what those are for."""
    stats = executable.get_compiled_memory_stats()
    parts = {
        "arguments": stats.argument_size_in_bytes,
        "results": stats.output_size_in_bytes - stats.alias_size_in_bytes,
        "temporaries": stats.temp_size_in_bytes,
    }
    return sum(parts.values()), ", ".join(f"{key} {format_bytes(n)}" for key, n in parts.items())


def _estimated_buffers(traced: Any, operations: Sequence[Operation], count: int) -> tuple[int, str]:
    ends = [x for x in (*traced.jaxpr.in_avals, *traced.jaxpr.out_avals) if hasattr(x, "dtype")]
    entries = lambda x: math.prod(n for n in x.shape if isinstance(n, int))
    size = lambda arrays: sum(entries(x) * x.dtype.itemsize for x in arrays) // count
    held = size(ends) + 2 * max((size(x.operands) for x in operations), default=0)
    return held, "even shares of the arguments, the results and two working copies, with no gather"


def explain(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Tells how `f(*args, **kwargs)` would run under `jax.jit`, and the memory that it needs.

    The text gives each operation's engine, grid, methods and traffic, or the reason why a stock JAX
    call is not routed. Then it gives the whole program's peak on each device, whether that fits,
    and each line that gathers or replicates a large array, with the remedy.

    The program is compiled, but not run. Any process may call this alone.

    Args:
      f: a function. If it is a `jax.jit` function, its donation, shardings and static arguments
        hold. Otherwise strings, numbers and flags among the arguments are static.
      *args: arrays, or `jax.ShapeDtypeStruct`s with a sharding, to plan a run too large to make.
        The sharding's mesh may be an `AbstractMesh` of any size, whose devices are taken to be
        like this machine's.
      **kwargs: passed on in the same way.

    Returns:
      An `Explanation`: a `str` with `peak_bytes`, `fits`, `operations` and `findings`. If XLA
      cannot compile the program here, the peak is an estimate, and the text says so.

    Raises:
      TypeError: if `f` is not a function.
      Exception: whatever `jax.jit` would raise as it traces and lowers `f`, such as the
        RuntimeError for a named engine that cannot run.

    Examples:
      >>> auto = jax.sharding.AxisType.Auto
      >>> mesh = jax.sharding.AbstractMesh((2, 2), ("x", "y"), axis_types=(auto, auto))
      >>> blocks = jax.NamedSharding(mesh, jax.P("x", "y"))
      >>> a = jax.ShapeDtypeStruct((1024, 1024), "float32", sharding=blocks)
      >>> report = dl.explain(dl.cholesky, a)
      >>> report.operations[0].grid, report.findings
      ((2, 2), ())
      >>> "too small to be routed" in dl.explain(jnp.linalg.cholesky, a)
      True
    """
    device, traced = _device((args, kwargs)), _trace(f, args, kwargs)
    platform = _native.platform_of(device)
    lowered, operations = _lower(traced, platform)
    count, obstacle = compiling.partitions(lowered), None
    findings: tuple[Finding, ...] = ()
    try:
        executable = compiling.compile_for(lowered, device, platform)
    except (jax.errors.JaxRuntimeError, NotImplementedError) as error:
        obstacle = str(error).partition("\n")[0]
        held, parts = _estimated_buffers(traced, operations, count)
    else:
        held, parts = _buffers(executable)
        findings = gathers.find(traced, lowered, executable, operations) if count > 1 else ()

    native = max((x.workspace_bytes for x in operations), default=0)
    peak, memory = held + native, devices.memory_per_device(platform)
    fits = None if not memory or (obstacle and peak <= memory) else peak <= memory
    verdict = {True: "yes", False: "no", None: "not known"}[fits]
    rows = {
        "bytes per device": f"about {format_bytes(peak)} at the peak",
        "only an estimate": obstacle and f"it was not compiled: {obstacle}",
        "XLA's buffers": f"{format_bytes(held)}: {parts}",
        "native workspace": f"about {format_bytes(native)}" if native else "none to speak of",
        "fits": f"{verdict}: a device here has {format_bytes(memory)}"
        if memory
        else "not known: these devices do not tell their memory",
    }
    title = f"the whole program, on {count} {platform} device{'s' * (count > 1)}"
    paragraphs = _listed(operations), _explanation.paragraph(title, rows), *map(str, findings)
    result = Explanation("\n".join(paragraphs))
    result.peak_bytes, result.workspace_bytes, result.fits = peak, native, fits
    result.compiled, result.operations, result.findings = not obstacle, operations, findings
    return result
