"""Reads the text of a compiled program: one device's arrays, their users and their source lines."""

import dataclasses
import math
import re
from collections.abc import Iterator

from .sources import Line

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)+)", re.MULTILINE)
_INSTRUCTION = re.compile(r"  (?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*)?$")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_SCRATCH = re.compile(r", [su]8\[\d+\]")  # what a library's call has after its results


@dataclasses.dataclass(eq=False)
class Instruction:
    opcode: str
    shape: tuple[int, ...]  # on one device; of a tuple, that of its largest array
    itemsize: float
    scope: str  # JAX's name stack, which ends in the primitive's name
    frames: tuple[Line, ...]  # from the innermost
    generated: bool  # whether the partitioner made it, to reshard a value
    operands: list["Instruction"]
    # A fusion's operand has the steps inside it as its users, and a loop's has those too.
    users: list["Instruction"] = dataclasses.field(default_factory=list)
    fused: bool = False  # whether it is inside a fusion, and so has no buffer
    number: int | None = None  # of a tuple's element, or of an argument of the whole program

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def primitive(self) -> str:
        return self.scope.rpartition("/")[2]


def _stacks(text: str) -> dict[int, tuple[Line, ...]]:
    names = re.search(r"^FileNames\n((?:.+\n)*)", text, re.MULTILINE)
    files = dict(re.findall(r'(\d+) "(.*)"', names[1] if names else ""))
    places = {
        number: (_unescaped(files[file]), int(line))
        for number, file, line in re.findall(r"(\d+) \{file_name_id=(\d+) .*? line=(\d+)", text)
    }
    stacks: dict[int, tuple[Line, ...]] = {}
    pattern = r"(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)"
    for number, place, parent in re.findall(pattern, text):
        # XLA prints a parent's number as one more than it is.
        stacks[int(number)] = (places[place], *stacks.get(int(parent) - 1, ()))
    return stacks


def _unescaped(name: str) -> str:
    return name.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _field(pattern: str, text: str) -> str:
    return found[1] if (found := re.search(pattern, text)) else ""


def _largest(types: str) -> tuple[tuple[int, ...], float]:
    arrays = [
        (tuple(int(n) for n in shape.split(",") if n), int(bits or 8) / 8)
        for bits, shape in _ARRAY.findall(_SCRATCH.sub("", types))
    ]
    return max(arrays, key=lambda array: math.prod(array[0]), default=((), 0))


def instructions(text: str) -> list[Instruction]:
    """Each computation's, in the order in which they run. The last is the program's result."""
    stacks = _stacks(text)
    bodies: dict[str, list[Instruction]] = {}
    named: dict[str, Instruction] = {}
    parameters: dict[tuple[str, int], Instruction] = {}

    def read(computation: str, body: str, entry: bool) -> Iterator[Instruction]:
        for found in filter(None, map(_INSTRUCTION.match, body.splitlines())):
            name, types, opcode, inside, rest = found.groups("")
            new = named[name] = Instruction(
                opcode,
                *_largest(types),
                _field(r'op_name="(.*?)"', rest),
                stacks.get(int(_field(r"stack_frame_id=(\d+)", rest) or 0), ()),
                "is_spmd_generated" in rest,
                [named[operand] for operand in re.findall(r"%([\w.-]+)", inside)],
            )
            if opcode == "parameter":
                parameters[computation, int(inside)] = new
                new.number = int(inside) if entry else None
            elif opcode == "get-tuple-element":
                new.number = int(_field(r"index=(\d+)", rest))
            elif opcode == "while" and new.operands[0].opcode == "tuple":
                for part in parameters[_field(r"body=%([\w.-]+)", rest), 0].users:
                    if part.number is not None:
                        new.operands[0].operands[part.number].users.insert(0, part)
            callee = _field(r"calls=%([\w.-]+)", rest) if opcode == "fusion" else ""
            for i, operand in enumerate(new.operands):
                operand.users += parameters[callee, i].users if callee else [new]
            if callee:
                bodies[callee][-1].users = new.users
                for step in bodies[callee]:
                    step.fused = True
            yield new

    for entry, computation, body in _COMPUTATION.findall(text):
        bodies[computation] = list(read(computation, body, bool(entry)))
    return [instruction for body in bodies.values() for instruction in body]
