"""Where descriptions of calls go as they are lowered: to `explain`, to the log, or nowhere."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import jax

logger = logging.getLogger("jax_plugins.distlinalg")


@dataclasses.dataclass(frozen=True)
class Operation:
    """One call of linear algebra in a program. `str` gives its paragraph of `explain`'s text.

    Attributes:
      name: the routine, such as "cholesky".
      operands: their shapes and dtypes.
      reason: why it has this engine, or why it is not routed.
      engine: "cusolvermp", "xla" or "local". None for a stock JAX call that is not routed.
      grid: the rows and columns of the devices that share each matrix.
      block_size: the order of a tile, or None for whole matrices.
      steps: each with a `name`, a `method` and a `provider`.
      bytes_exchanged: what each device sends in the engine's own collectives.
      workspace_bytes: an estimate of what native code takes on each device, beyond XLA's buffers.
    """

    _text: str = dataclasses.field(repr=False)
    name: str
    operands: tuple[jax.ShapeDtypeStruct, ...]
    reason: str = ""
    engine: str | None = None
    grid: tuple[int, int] = (1, 1)
    block_size: int | None = None
    steps: tuple[Any, ...] = ()
    bytes_exchanged: int = 0
    workspace_bytes: int = 0

    def __str__(self) -> str:
        return self._text


_sink: ContextVar[list[Operation] | None] = ContextVar("sink", default=None)
_rehearsal: ContextVar[bool] = ContextVar("rehearsal", default=False)
_internal: ContextVar[bool] = ContextVar("internal", default=False)


@contextlib.contextmanager
def setting[T](variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def collect() -> contextlib.AbstractContextManager[Any]:
    """Gathers in a list the descriptions of what is lowered inside, which is not going to run."""
    return setting(_sink, [])


def collected() -> list[Operation] | None:
    return _sink.get()


def explaining() -> bool:
    return _sink.get() is not None


def rehearse() -> contextlib.AbstractContextManager[Any]:
    """What is lowered inside is neither going to run nor described."""
    return setting(_rehearsal, True)


def rehearsing() -> bool:
    return _rehearsal.get()


def inside_a_call() -> contextlib.AbstractContextManager[Any]:
    """Stock calls that are lowered inside are steps of another call: not routed, and not listed."""
    return setting(_internal, True)


def is_inside_a_call() -> bool:
    return _internal.get()


def paragraph(title: str, rows: Mapping[str, object]) -> str:
    """Empty rows are left out."""
    cells = {key: str(value).replace("\n", "\n" + " " * 20) for key, value in rows.items() if value}
    return "\n".join([title, *(f"  {key + ':':18}{cell}" for key, cell in cells.items())])


def describe(name: str, operands: Iterable[Any], rows: Mapping[str, object], **fields: Any) -> None:
    """Describes a call on operands of these types. `fields` are those of its `Operation`."""
    if rehearsing():
        return
    types = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in operands)
    text = paragraph(f"{name}({', '.join(f'{x.dtype}{list(x.shape)}' for x in types)})", rows)
    if (sink := _sink.get()) is not None:
        sink.append(Operation(text, name, types, **fields))
    else:
        logger.warning(text)
