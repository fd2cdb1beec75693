"""Tells which line of the user's code each step of a traced program comes from."""

import math
import os
import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxprs_in_params

type Line = tuple[str, int]  # a file, and a line's number


def _folders(*paths: Any) -> tuple[str, ...]:
    return tuple(f"{path}{os.sep}" for path in paths)


_PLUGIN = _folders(Path(__file__).parents[1])
_OURS = _PLUGIN + _folders(Path(jax.__file__).parent)
_INSTALLED = _folders(*site.getsitepackages(), site.getusersitepackages())
_PYTHON = _folders(sysconfig.get_path("stdlib"))


class Step(NamedTuple):
    equation: Any
    line: Line
    direct: bool  # whether the user's code takes the step itself, and not through the plugin


def _users_line(stack: Iterable[Line]) -> Line | None:
    """The innermost that is in no library, or else in any library but JAX and the plugin."""
    lines = [line for line in stack if not line[0].startswith(_OURS)]
    own = (line for line in lines if not line[0].startswith(_INSTALLED + _PYTHON))
    return next(own, next((line for line in lines if line[0].startswith(_INSTALLED)), None))


def shapes_of(types: Iterable[Any]) -> list[tuple[int, ...]]:
    return [tuple(getattr(x, "shape", ())) for x in types]  # Tokens have none.


def _steps(jaxpr: Any, outer: Line, direct: bool) -> Iterator[Step]:
    for equation in jaxpr.eqns:
        frames = getattr(equation.source_info.traceback, "frames", ())
        stack = [(frame.file_name, frame.line_num) for frame in frames]
        line = _users_line(stack) or outer
        called = stack[: stack.index(line)] if line in stack else stack
        own = direct and not any(file.startswith(_PLUGIN) for file, _ in called)
        yield Step(equation, line, own)
        for inner in jaxprs_in_params(equation.params):
            yield from _steps(inner, line, own)


class Source:
    """A program's steps by their lines. One that has none gets the user's line that is running."""

    def __init__(self, jaxpr: Any):
        running = ((x.filename, x.lineno or 0) for x in reversed(traceback.extract_stack()))
        self._caller = _users_line(running) or ("<unknown>", 0)
        self.steps = list(_steps(jaxpr, self._caller, True))
        self.lines: dict[Line, list[Step]] = {}
        for step in self.steps:
            self.lines.setdefault(step.line, []).append(step)
        self._makers = {id(y): step for step in self.steps for y in step.equation.outvars}
        self.results = [next(self.origins(y), self._caller) for y in jaxpr.outvars]

    def line(self, stack: Iterable[Line]) -> Line:
        """The program's innermost line in a stack that XLA has kept."""
        return next((line for line in stack if line in self.lines), self._caller)

    def arrays(self, line: Line) -> dict[int, tuple[int, ...]]:
        """For each size of array that a line reads or makes, the first such shape."""
        equations = [step.equation for step in self.lines.get(line, ())]
        shapes = shapes_of(x.aval for e in equations for x in (*e.invars, *e.outvars))
        return {math.prod(shape): shape for shape in reversed(shapes)}

    def origins(self, variable: Any) -> Iterator[Line]:
        """The line that computes a variable, and then those of its sources of the same shape."""
        queue, seen = [variable], {id(variable)}
        for x in queue:
            if step := self._makers.get(id(x)):
                yield step.line
                sources = (y for y in step.equation.invars if id(y) not in seen)
                queue += (y for y in sources if shapes_of([y.aval]) == shapes_of([x.aval]))
                seen.update(map(id, step.equation.invars))
