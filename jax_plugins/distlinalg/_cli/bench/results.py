"""The benchmark's figures, and their table."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from ..tables import aligned

STOCK = "stock JAX"
_TRAITS = "dtype", "condition", "batch"  # which get a column where they vary


@dataclasses.dataclass
class Row:
    job: str
    n: int
    contender: str
    ours: bool
    dtype: str = "float64"
    condition: float = 1e3
    batch: int | None = None
    seconds: float | None = None  # the median
    tflops: float | None = None
    error: float | None = None  # the largest backward error, in units of eps
    shards: float | None = None  # XLA's buffers on one device, arguments and results included
    peak_shards: float | None = None  # for `capacity`: the allocator's peak, workspaces included
    compile_seconds: float | None = None
    failure: str | None = None

    @property
    def problem(self) -> tuple[Any, ...]:
        return self.job, self.n, self.dtype, self.condition, self.batch

    def __str__(self) -> str:
        batch = f", batch {self.batch}" * bool(self.batch)
        return f"{self.job}, n={self.n}, {self.dtype}, condition {self.condition:g}{batch}"


def _peers(row: Row, rows: list[Row]) -> list[Row]:
    return [x for x in rows if x.problem == row.problem and not x.ours and x.seconds]


def _speed_up(row: Row, rows: list[Row]) -> float | None:
    times = [x.seconds for x in _peers(row, rows) if x.seconds]
    return min(times) / row.seconds if times and row.seconds else None


def _error_ratio(row: Row, rows: list[Row]) -> float | None:
    """To stock JAX's error, or to eps if that is more."""
    errors = [x.error for x in _peers(row, rows) if x.contender == STOCK and x.error is not None]
    return row.error / max(1, *errors) if errors and row.error is not None else None


def _worst(rows: list[Row]) -> Iterator[str]:
    """For each of our contenders that has met its peers more than once."""
    measures = (
        ("least speed-up", _speed_up, min),
        (f"most error against {STOCK}", _error_ratio, max),
    )
    for contender in dict.fromkeys(row.contender for row in rows if row.ours):
        for label, measure, pick in measures:
            own = ((measure(row, rows), str(row)) for row in rows if row.contender == contender)
            if len(found := [(x, where) for x, where in own if x is not None]) > 1:
                figure, where = pick(found)
                yield f"{contender}, {label}: {figure:.3g} times, at {where}"


def _cell(x: Any) -> str:
    return "-" if x is None else f"{x:.3g}" if isinstance(x, float) else str(x)


def table(rows: list[Row]) -> str:
    traits = [name for name in _TRAITS if len({getattr(row, name) for row in rows}) > 1]
    measured = "seconds", "vs peers", "TFLOP/s", "error/eps", "shards", "compile s"
    lines = [["job", "n", *traits, "contender", *measured]]
    for row in rows:
        labels = row.job, row.n, *(getattr(row, name) for name in traits), row.contender
        speed = row.seconds, _speed_up(row, rows), row.tflops
        others = row.error, row.peak_shards or row.shards, row.compile_seconds
        lines.append(list(map(_cell, (*labels, *speed, *others))))
    failures = [f"{row}, {row.contender}: {row.failure}" for row in rows if row.failure]
    return "\n".join([*aligned(lines), *_worst(rows), *failures])
