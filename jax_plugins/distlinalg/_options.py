"""The table of options, and its two sources: XLA_FLAGS and `options(...)`."""

import contextlib
import dataclasses
import functools
import numbers
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

_FLAG = "--xla_backend_extra_options="
_PREFIX = "xla_distlinalg_"
_INTEGER = "a positive integer"


def _option(default: str | int, *allowed: str) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": allowed})


@dataclasses.dataclass(frozen=True)
class Options:
    engine: str = _option("auto", "auto", "cusolvermp", "xla", "local")
    block_size: str | int = _option("auto", "auto", _INTEGER)
    precision: str = _option("auto", "auto", "native")
    intercept: str = _option("on", "on", "off")
    min_size: int = _option(4096, _INTEGER)
    log: str = _option("off", "on", "off")


_ALLOWED = {field.name: field.metadata["allowed"] for field in dataclasses.fields(Options)}

# Part of every jit's cache key, so that a change of option traces and compiles again.
_overrides = jax.make_user_context(default_value=())


def _checked(key: str, value: object, source: str) -> Any:
    if key not in _ALLOWED:
        raise ValueError(f"Unknown option {key!r} in {source}. Valid: {', '.join(_ALLOWED)}.")
    allowed = _ALLOWED[key]
    if isinstance(value, bool):
        value = "on" if value else "off"
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    if isinstance(value, numbers.Integral) and _INTEGER in allowed and int(value) > 0:
        return int(value)
    if isinstance(value, str) and value != _INTEGER and value in allowed:
        return value
    raise ValueError(f"Invalid {key}={value!r} in {source}. Valid: {', '.join(allowed)}.")


def parse_flags(flags: str) -> Options:
    """The options in a value of XLA_FLAGS, which XLA reads as a file's name unless it has flags."""
    if flags.strip() and not flags.lstrip().startswith("-"):
        flags = Path(flags).read_text()
    found = {}
    for flag in shlex.split(flags):
        if flag.startswith(_FLAG):
            for item in flag.removeprefix(_FLAG).split(","):
                key, _, value = item.partition("=")
                if key.startswith(_PREFIX):
                    name = key.removeprefix(_PREFIX)
                    found[name] = _checked(name, value, f"XLA_FLAGS (as {key})")
    return Options(**found)


@functools.cache
def _defaults() -> Options:
    """Read once, as XLA does: jit could not notice a later change."""
    return parse_flags(os.environ.get("XLA_FLAGS", ""))


def current() -> Options:
    return dataclasses.replace(_defaults(), **dict(_overrides.value))


def exactly(values: Options) -> contextlib.AbstractContextManager[None]:
    """Puts these options in force, for rules that run after their `with` block has ended."""
    if values == current():
        return contextlib.nullcontext()
    return _overrides(tuple(sorted(dataclasses.asdict(values).items())))


def options(**settings: str | int) -> contextlib.AbstractContextManager[None]:
    """Sets options for the calls traced inside a `with` block, on this thread.

    Args:
      engine: "auto", "cusolvermp", "xla" or "local". A named engine that cannot run raises.
      block_size: "auto", or the order of the tiles that a matrix is dealt out in.
      precision: "auto" allows faster arithmetic that keeps the dtype's backward-error bound;
        "native" does not.
      intercept: "on" or "off", for routing stock JAX calls here.
      min_size: the smallest order that is intercepted.
      log: "on" logs each plan as it is compiled.

    Blocks nest, and take precedence over XLA_FLAGS.
    """
    checked = {key: _checked(key, value, "options()") for key, value in settings.items()}

    @contextlib.contextmanager
    def block() -> Iterator[None]:
        with _overrides(tuple(sorted((dict(_overrides.value) | checked).items()))):
            yield

    return block()
