"""Lowers a program with its stock calls routed, or as stock JAX does if that fails.

Every program of the process passes through here, so this imports little.
"""

import dataclasses
import functools
import importlib
import itertools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import jax

from .. import _agreement, _explanation, _options
from .._jax import private
from .._jax.inference import callers
from . import CPU_ONLY, ROUTED, obstacle, switch_off

# JAX's own jitted functions, whose products, transposes and permutations would gather as well
_STOCK_FILE = re.compile(r"jax/_src/(numpy|scipy|lax)/linalg\.py")
_CPU_FUNCTIONS = "_sqrtm", "hessenberg"  # which rest on a primitive that is CPU_ONLY
_ROUTINES = "jax_plugins.distlinalg._routines.routine"


@dataclasses.dataclass
class _Program:
    """One attempt at lowering a program."""

    devices: int
    symbolic: bool
    refusal: str | None = None  # why none of its calls is routed
    routed: bool = False  # whether one was, or was about to be
    everything: bool = False  # whether its own products are, and its results stay sharded


_program: ContextVar[_Program | None] = ContextVar("program", default=None)


@functools.cache
def _warn_once(reason: str) -> None:
    _explanation.logger.warning(
        f"jax-distlinalg: stock JAX calls are not routed, so they gather their matrices: {reason}"
    )


def _program_refusal(program: _Program) -> str | None:
    if program.devices == 1:
        return "the program has one device"
    if program.refusal:
        return program.refusal
    if obstacle():
        return f"the plugin does not fit this version of JAX ({obstacle()})"
    if not private.uses_shardy():
        return "jax_use_shardy_partitioner is off"
    if program.symbolic:
        return "the program has symbolic shapes"
    try:
        _options.current()
        _agreement.require_valid_flags()
    except (RuntimeError, ValueError) as error:
        _warn_once(str(error))
        return str(error)
    return None


def _refusal(program: _Program, name: str, avals: Sequence[Any]) -> str | None:
    """A reason not to route a call, of those that can be found without loading the engines."""
    if name not in (*ROUTED, "jit"):
        return "the plugin has no such routine"
    if reason := _program_refusal(program):
        return reason
    options = _options.current()
    entries = max((getattr(aval, "size", 0) for aval in avals), default=0)
    if _agreement.spans_all_processes(program.devices):
        _agreement.require_same_routing(entries)
    if options.intercept == "off":
        return "the intercept option is off"
    if entries < options.min_size**2:
        return f"the matrix is smaller than min_size={options.min_size}"
    return None


def _route(program: _Program, name: str, stock: Any, ctx: Any, *call: Any) -> Any:
    """The rule that routes a call, or the reason why there is none."""
    if reason := _refusal(program, name, ctx.avals_in):
        return reason
    earlier, program.routed = program.routed, True
    try:
        rule = _routes().choose(name, stock, ctx, *call)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        switch_off(error)
        rule = _refusal(program, name, ctx.avals_in)
    program.routed = earlier or callable(rule)
    return rule


def _may_stand_in(program: _Program, platforms: Sequence[str]) -> bool:
    if tuple(platforms) != ("cuda",) or program.refusal or program.symbolic or obstacle():
        return False
    return _options.current().intercept != "off"


def _stand_in(program: _Program, name: str, ctx: Any, parameters: Mapping[str, Any]) -> Any:
    """The rule for a call that is not worth routing, but that would otherwise fail on a GPU."""
    known = parameters["name"] in _CPU_FUNCTIONS if name == "jit" else name in CPU_ONLY
    if known and _may_stand_in(program, ctx.module_context.platforms):
        return _routes().stand_in(name, ctx, parameters)
    return None


def _is_stock(jaxpr: Any) -> bool:
    return bool(_STOCK_FILE.search(jaxpr.jaxpr.debug_info.func_src_info or ""))


def _exposed(program: _Program, jaxpr: Any, platforms: Sequence[str]) -> Any:
    """Called eagerly, one of JAX's functions is the whole program, which no rule would see."""
    if not _is_stock(jaxpr):
        return jaxpr
    lacking = jaxpr.jaxpr.debug_info.func_name in _CPU_FUNCTIONS and _may_stand_in(
        program, platforms
    )
    if lacking or not _refusal(program, "jit", jaxpr.in_avals):
        return _routes().functions.as_call(jaxpr)
    return jaxpr


def _routes_everything(program: _Program) -> bool:
    if _program_refusal(program):
        return False
    if _agreement.spans_all_processes(program.devices):
        _agreement.require_same_scope()
    options = _options.current()
    return options.intercept == "all" and options.engine != "local"


def _routes() -> Any:
    return importlib.import_module(".routes", __package__)


def lower_call(
    name: str, stock: Any, ctx: Any, values: Sequence[Any], parameters: Mapping[str, Any]
) -> Any:
    """Lowers a stock primitive, whose own rule is `stock`."""
    program = _program.get()
    if program is None or _explanation.is_inside_a_call():
        return stock(ctx, *values, **parameters)
    foreign = name == "jit" and not _is_stock(parameters["jaxpr"])
    rule = None if foreign else _route(program, name, stock, ctx, values, parameters)
    if isinstance(rule, str):
        rule = _stand_in(program, name, ctx, parameters) or rule
    if name == "jit":
        with _explanation.setting(callers, ((values, callable(rule)), *callers.get())):
            return (rule if callable(rule) else stock)(ctx, *values, **parameters)
    if callable(rule):
        return rule(ctx, *values, **parameters)
    if _explanation.explaining():
        from .._plan import report

        report.publish_stock(name, str(rule), ctx)
    with _explanation.inside_a_call():
        return stock(ctx, *values, **parameters)


def lower_program(lower: Callable[[Any], Any], jaxpr: Any, keywords: Mapping[str, Any]) -> Any:
    """Calls `lower`, which is JAX's lowering of a whole program with these keyword arguments."""

    def attempt(program: _Program, given: Any = jaxpr) -> Any:
        program.routed = program.everything = _routes_everything(program)
        # The plugin's own routines can be in it only if they have been loaded.
        own = program.devices > 1 and _ROUTINES in sys.modules and not obstacle()
        steps = (
            _routes().whole_program(given, program.everything) if own or program.routed else given
        )
        program.routed &= steps is not given
        with _explanation.setting(_program, program):
            lowered = lower(steps)
        if (own or program.routed) and not _explanation.rehearsing():
            _routes().warn_of_uneven_results(jaxpr, program.routed, keywords)
        return lowered

    def refusing(reason: str) -> _Program:
        return dataclasses.replace(program, refusal=reason)

    shapes = (getattr(aval, "shape", ()) for aval in keywords.get("in_avals", ()))
    program = _Program(
        keywords.get("num_partitions", 1),
        any(map(jax.export.is_symbolic_dim, itertools.chain(*shapes))),
    )
    described = len(_explanation.collected() or [])
    try:
        given = _exposed(program, jaxpr, keywords.get("platforms", ()))
        lowered = attempt(program, given)
        if not program.routed:
            return lowered
        from . import extremes, reshardings, results

        if (guarded := extremes.guarded(given)) is not given:
            del (_explanation.collected() or [])[described:]
            lowered = attempt(program, guarded)
        if not program.everything:
            stock = functools.partial(attempt, refusing("a rehearsal"))
            results.shard_as_stock(lowered.module, stock, keywords)
        if not (failure := reshardings.hazard(lowered.module)):
            return lowered
    except Exception as error:
        if not (program.routed and _agreement.raised_everywhere(error, program.devices)):
            raise
        failure = str(error) or repr(error)

    # If the error was the program's own, this raises it as it would be without the plugin.
    del (_explanation.collected() or [])[described:]
    lowered = attempt(refusing(failure))
    if not _explanation.explaining():
        _warn_once(failure)
    return lowered
