"""The table of options, and its two sources: XLA_FLAGS and `options(...)`."""

import contextlib
import dataclasses
import functools
import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

_FLAG = "--xla_backend_extra_options"
_PREFIX = "xla_distlinalg_"
_INTEGER = "a positive integer"
# One flag, as XLA splits them (xla/parse_flags_from_env.cc). A quote counts only right after the
# first "=" and need not be closed. A backslash escapes only within double quotes.
_ONE_FLAG = re.compile(
    r"""[ \t\r\n]* (?P<name>-[-\w]*)
        (?: ='(?P<single>[^']*)'? | ="(?P<double>(?:\\.|[^"])*)"? | =?(?P<bare>[^ \t\r\n]*) )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)


def _option(default: str | int, *allowed: str) -> Any:
    return dataclasses.field(default=default, metadata={"allowed": allowed})


@dataclasses.dataclass(frozen=True)
class Options:
    engine: str = _option("auto", "auto", "cusolvermp", "xla", "local")
    block_size: str | int = _option("auto", "auto", _INTEGER)
    precision: str = _option("auto", "auto", "native", "fast")
    intercept: str = _option("on", "on", "off", "all")
    min_size: int = _option(4096, _INTEGER)
    log: str = _option("off", "on", "off")
    # Not an option, but JAX's own scoped setting, which a call's derivative rules need too.
    x64: bool = dataclasses.field(default_factory=lambda: jax.enable_x64.value)


_ALLOWED = {
    field.name: field.metadata["allowed"] for field in dataclasses.fields(Options) if field.metadata
}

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


def _extra_options(flags: str) -> Iterator[str]:
    """The items of each `_FLAG`. Like XLA, this stops at the first word that is not a flag."""
    end = 0
    while flag := _ONE_FLAG.match(flags, end):
        end = flag.end()
        if flag["name"] == _FLAG:
            unescaped = re.sub(r"(?s)\\(.)", r"\1", flag["double"] or "")
            yield from (flag["single"] or flag["bare"] or unescaped).split(",")


def parse_flags(flags: str) -> Options:
    """The options in a value of XLA_FLAGS, which XLA reads as a file's name unless it has flags.

    Only the plugin's own keys can raise. All else is for XLA to judge, a missing file included.
    """
    if flags and not _ONE_FLAG.match(flags):
        try:
            flags = os.fsdecode(Path(flags).read_bytes())
        except OSError:
            flags = ""
    given = dict(item.partition("=")[::2] for item in _extra_options(flags))  # The last one wins.
    found = {}
    for key, value in given.items():
        if key.startswith(_PREFIX):
            name = key.removeprefix(_PREFIX)
            found[name] = _checked(name, value, f"XLA_FLAGS (as {key})")
    return Options(**found)


@functools.cache
def _defaults() -> Options:
    """Read once, as XLA does: jit could not notice a later change."""
    return parse_flags(os.environ.get("XLA_FLAGS", ""))


def current() -> Options:
    return dataclasses.replace(_defaults(), x64=jax.enable_x64.value, **dict(_overrides.value))


@contextlib.contextmanager
def exactly(values: Options) -> Iterator[None]:
    """Puts these options in force, for rules that run after their `with` block has ended."""
    with jax.enable_x64(values.x64):
        settings = tuple(sorted((key, getattr(values, key)) for key in _ALLOWED))
        with _overrides(_overrides.value if values == current() else settings):
            yield


def options(**settings: str | int) -> contextlib.AbstractContextManager[None]:
    """Sets options for the calls traced inside a `with` block, on this thread.

    Blocks nest, and take precedence over XLA_FLAGS. Stock calls read their options as the program
    is lowered, so for them put the block around the call of a jitted function, not inside it.

    Args:
      **settings: any of the keywords below. The others keep their values.

    Keyword Args:
      engine (str): "auto", "cusolvermp", "xla" or "local". If a named engine cannot run, the call
        that needs it raises.
      block_size (str | int): "auto", or the order of a tile.
      precision (str): "auto" allows faster arithmetic that keeps the dtype's backward-error bound;
        "native" does not; "fast" allows it even where it needs more memory than "native", or on
        a GPU at orders where a failed try costs more than a successful one saves.
      intercept (str): "on", the default, routes stock JAX's linear algebra here, and "off" does
        not. "all" also routes the program's own large products and transposes.
      min_size (int): the smallest order that is routed. By default 4096.
      log (str): "on" logs each plan as it is compiled. By default "off".

    Returns:
      A context manager, for one `with` block.

    Raises:
      ValueError: for an unknown keyword or value. The message lists the valid ones.

    Examples:
      >>> a = dl.shard(np.eye(64), dl.make_mesh())
      >>> with dl.options(engine="xla", block_size=32):
      ...     (operation,) = dl.explain(dl.cholesky, a).operations
      >>> operation.engine, operation.block_size
      ('xla', 32)
    """
    checked = {key: _checked(key, value, "options()") for key, value in settings.items()}

    @contextlib.contextmanager
    def block() -> Iterator[None]:
        with _overrides(tuple(sorted((dict(_overrides.value) | checked).items()))):
            yield

    return block()
