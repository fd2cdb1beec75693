"""Finds where a compiled program gathers or replicates large arrays, and what would stop it.

The compiled program tells what each device holds. The traced one tells how large each array is as a
whole, and which line of the user's code it belongs to.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding

from .._explanation import Operation
from .._jax import compiling, hlo, sources
from .._jax.hlo import Instruction
from .._jax.shardings import mesh_of
from .._jax.sources import Line, Step, shapes_of
from .._plan import SMALL_ORDER, Shape
from .._plan.methods import LARGE_ORDER
from . import findings
from .findings import Finding, Kind

_EXCESS = 1.5  # times an even share, which is more than padding adds
_GATHERS = "all-gather", "all-gather-start", "all-gather-done"
# These only pass a buffer on.
_HANDLES = "parameter", "tuple", "get-tuple-element", "bitcast", "while", "conditional", "call"


def _is_ours(x: Instruction) -> bool:
    return "distlinalg." in x.scope


def _is_gathered(x: Instruction) -> bool:
    """XLA may gather several arrays at once, as a tuple."""
    if x.opcode == "get-tuple-element":
        return x.operands[0].opcode in _GATHERS
    return x.opcode in _GATHERS and not any(
        user.opcode in ("get-tuple-element", "all-gather-done") for user in x.users
    )


def _reader(x: Instruction) -> Instruction | None:
    """The first step of the program that reads x, past XLA's copies. It may be a further gather."""
    for user in x.users:
        passes = user.generated or not user.frames or user.opcode in (*_HANDLES, "copy")
        if found := _reader(user) if passes and user.opcode not in _GATHERS else user:
            return found
    return None


def _pieces(step: Step) -> float:
    """Those in which a step asks to have its operand. If it asks for none, infinity."""
    name, parameters = step.equation.primitive.name, step.equation.params
    sharding = parameters.get("sharding" if name == "sharding_constraint" else "dst_sharding")
    if not (step.direct and isinstance(sharding, NamedSharding)):
        return math.inf
    if name == "reshard" and not sharding.mesh.explicit_axes:  # It does nothing.
        return math.inf
    names = jax.tree.leaves(tuple(sharding.spec))
    return math.prod(sharding.mesh.shape.get(name, 1) for name in names)


def _finding(line: Line, kind: Kind, shape: Shape, x: Instruction, remedy: str) -> Finding:
    return Finding(*line, kind, shape, round(x.size * x.itemsize), remedy)


class _Search:
    def __init__(self, traced: Any, lowered: Any, operations: Sequence[Operation]):
        self.source, self.operations = sources.Source(traced.jaxpr), operations
        self.devices = compiling.partitions(lowered)
        self.arguments, self.results = compiling.signature(lowered)
        operands = shapes_of(x for operation in operations for x in operation.operands)
        largest = max(map(math.prod, self.arguments + self.results + operands), default=0)
        self.share = largest / self.devices
        self.constraints = [step for step in self.source.steps if _pieces(step) < self.devices]
        mesh = mesh_of(*(x for x in traced.jaxpr.in_avals if hasattr(x, "sharding")))
        self.mesh = AbstractMesh((self.devices,), ("x",)) if mesh.empty else mesh

    def line(self, x: Instruction | None) -> Line:
        return self.source.line(x.frames if x else ())

    def whole(self, x: Instruction, line: Line) -> Shape:
        """The smallest array of the line that x could be a part of."""
        sizes = self.source.arrays(line)
        return sizes.get(min((n for n in sizes if n * _EXCESS > x.size), default=-1), x.shape)

    def large(self, x: Instruction, shape: Shape) -> bool:
        matrix = x.size >= LARGE_ORDER**2 and min(shape[-2:], default=0) > SMALL_ORDER
        return x.size >= SMALL_ORDER**2 and (x.size > self.share / 2 or matrix)

    def excessive(self, x: Instruction, size: int) -> bool:
        return x.size * self.devices >= _EXCESS * size

    def unrouted(self, line: Line, shape: Shape) -> Operation | None:
        """A stock call on that line that is not routed, and has an operand of this shape."""
        names = {step.equation.primitive.name for step in self.source.lines.get(line, ())}
        stock = (x for x in self.operations if x.engine is None and x.name in names)
        return next((x for x in stock if shape in shapes_of(x.operands)), None)

    def cause(self, x: Instruction, site: Instruction, shape: Shape) -> str | None:
        """The remedy, if `site` is a step that is known to need whole arrays."""
        if site.primitive != "dot_general" and (stock := self.unrouted(self.line(site), shape)):
            return findings.routing_remedy(stock)
        if _is_ours(site):
            local = (y.operands for y in self.operations if y.engine == "local")
            return findings.LOCAL if any(shape in shapes_of(y) for y in local) else None
        product = site.primitive in ("dot_general", "transpose") or x.primitive == "transpose"
        return findings.product_remedy(shape) if product else None

    def constraint(self, x: Instruction, early: Line | None) -> Line | None:
        """The line whose constraint asks for a gather, of which XLA keeps no trace.

        The gather has the line that computes its operand. Or XLA has moved the constraint up past
        elementwise steps, and the `early` line that reads the gather is the first of those.
        """
        for step in self.constraints:
            operand = step.equation.invars[0]
            if 1 <= x.size * _pieces(step) / max(operand.aval.size, 1) < _EXCESS:
                lines = list(self.source.origins(operand))
                if not lines or {lines[0], step.line} & {*x.frames} or early in lines:
                    return step.line
        return None

    def gathered(self, x: Instruction) -> Iterator[Finding]:
        written = bool(x.frames) and not x.generated  # in a shard_map
        site = x if written else _reader(x)
        if _is_ours(x) if written else site and site.opcode in _GATHERS:
            return
        shape = self.whole(x, line := self.line(site))
        cause = site and self.cause(x, site, shape)
        if asked := line if written else self.constraint(x, None if cause else line):
            if self.large(x, shape := self.whole(x, asked)):
                yield _finding(asked, "gathered", shape, x, findings.ASKED)
        elif site:  # Otherwise it is a result.
            # The plugin replicates panels and a few right-hand sides on purpose.
            largest = max(self.source.arrays(line), default=0)
            meant = _is_ours(site) and not self.excessive(x, largest)
            if (self.large(x, shape) and not meant) or self.unrouted(line, shape):
                remedy = cause or findings.sharding_remedy("gathered", shape, self.mesh)
                yield _finding(line, "gathered", shape, x, remedy)

    def replicated(self, x: Instruction) -> Iterator[Finding]:
        """For an array that is larger than any that it is made from."""
        constant, site = x.opcode == "constant", x if x.frames else _reader(x)
        if site is None or ("shard_map" in site.scope and not constant):
            return
        shape = self.whole(x, line := self.line(site))
        sizes = [n for n in self.source.arrays(line) if n < _EXCESS * self.devices * x.size]
        part = any(n % x.size == 0 for n in sizes if n)
        if part and self.excessive(x, max(sizes)) and self.large(x, shape):
            cause = findings.CONSTANT if constant else self.cause(x, site, shape)
            remedy = cause or findings.sharding_remedy("replicated", shape, self.mesh)
            yield _finding(line, "replicated", shape, x, remedy)

    def passed(self, x: Instruction, kind: Kind, shape: Shape, line: Line) -> Iterator[Finding]:
        if self.large(x, shape) and self.excessive(x, math.prod(shape)):
            yield _finding(line, kind, shape, x, findings.sharding_remedy(kind, shape, self.mesh))

    def through(self, program: Sequence[Instruction]) -> Iterator[Finding]:
        for x in (x for x in program if x.size > 1 and not x.fused):
            grows = all(operand.size < x.size for operand in x.operands)
            if x.opcode == "parameter" and x.number is not None:
                shape = self.arguments[x.number]
                yield from self.passed(x, "argument", shape, self.line(_reader(x)))
            elif _is_gathered(x):
                yield from self.gathered(x)
            elif grows and x.size >= SMALL_ORDER**2 and x.opcode not in _HANDLES + _GATHERS:
                yield from self.replicated(x)
        held = program[-1].operands if program[-1].opcode == "tuple" else program[-1:]
        # From the end, since tokens come before the results.
        results = held[::-1], self.results[::-1], self.source.results[::-1]
        for x, shape, line in zip(*results, strict=False):
            yield from self.passed(x, "result", shape, line)


def find(
    traced: Any, lowered: Any, executable: Any, operations: Sequence[Operation]
) -> tuple[Finding, ...]:
    program = hlo.instructions(executable.hlo_modules()[0].to_string())
    return findings.distinct(_Search(traced, lowered, operations).through(program))
