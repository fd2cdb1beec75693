"""What `explain` says of an array that is gathered or replicated, and the remedies."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Literal

from jax.sharding import AbstractMesh, NamedSharding

from .. import _explanation, _options
from .._plan import Shape
from .._plan.report import format_bytes
from .._plan.specs import default_spec

type Kind = Literal["gathered", "replicated", "argument", "result"]

ASKED = "This line asks for it. Keep the array sharded over every mesh axis."
LOCAL = 'The local engine takes whole matrices. Use engine="auto", or shard only the batch.'
CONSTANT = "The program holds it as a constant, beside the peak. Pass it as a sharded argument."
_UNROUTED = (
    "Only floating-point matrices and stacks of them are routed, with one contracted dimension.\n"
    "Write this with @, transposes of the last two dimensions, and elementwise steps."
)
_UNEVEN = (
    "The mesh does not divide this shape. Pad the array, or build and use it inside one jit,\n"
    "where shards may be uneven. To keep a matrix's factors, use dl.factorize."
)
_GENERAL = {
    "gathered": "Shard it only along dimensions that this operation can split,\n"
    "with jax.lax.with_sharding_constraint or out_sharding.",
    "replicated": "Shard it, with jax.lax.with_sharding_constraint or out_sharding.",
    "argument": "Shard it over every mesh axis, as dl.shard does.",
    "result": "Shard it, with jit's out_shardings or the last operation's out_sharding.",
}


@dataclasses.dataclass(frozen=True)
class Finding:
    """A large array of which each device holds more than its share. `str` gives its paragraph.

    Attributes:
      file: the user's source file.
      line: the line in it that needs the array so, first reads the argument, or makes the result.
      kind: "gathered" from shards; computed "replicated"; or a replicated "argument" or "result".
      shape: that of the whole array.
      bytes_per_device: what each device holds of it.
      remedy: what to change.
    """

    file: str
    line: int
    kind: Kind
    shape: Shape
    bytes_per_device: int
    remedy: str

    def __str__(self) -> str:
        passed = self.kind in ("argument", "result")
        what = f"replicated {self.kind}" if passed else f"{self.kind} array"
        rows = {"each device has": format_bytes(self.bytes_per_device), "remedy": self.remedy}
        return _explanation.paragraph(f"{self.file}:{self.line}: {what} {list(self.shape)}", rows)


def sharding_remedy(kind: Kind, shape: Shape, mesh: AbstractMesh) -> str:
    share = NamedSharding(mesh, default_spec(shape, mesh)).shard_shape(shape)
    return _UNEVEN if math.prod(share) * mesh.size > math.prod(shape) else _GENERAL[kind]


def product_remedy(shape: Shape) -> str:
    order, options = math.isqrt(math.prod(shape[-2:])), _options.current()
    size = f", min_size={order}" * (order < options.min_size)
    if options.intercept == "all" and not size:
        return _UNROUTED
    return (
        f'Use dl.matmul, or have products and transposes routed: dl.options(intercept="all"{size}).'
    )


def routing_remedy(stock: _explanation.Operation) -> str:
    if "min_size" not in stock.reason:
        instead = "" if "no such routine" in stock.reason else "\nCall the plugin's own function."
        return f"{stock.name} is not routed: {stock.reason.rstrip('.')}.{instead}"
    order = math.isqrt(math.prod(stock.operands[0].shape[-2:]))
    return (
        f"{stock.name} is too small to be routed. Use dl.options(min_size={order}),\n"
        "or call the plugin's own function."
    )


def distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The largest for each line and remedy, largest first. A specific remedy hides general ones."""
    kept: dict[tuple[str, int, str], Finding] = {}
    for x in sorted(findings, key=lambda x: (x.remedy in _GENERAL.values(), -x.bytes_per_device)):
        told = any((y.file, y.line, y.shape) == (x.file, x.line, x.shape) for y in kept.values())
        if not (told and x.remedy in _GENERAL.values() and x.kind != "argument"):
            kept.setdefault((x.file, x.line, x.remedy), x)
    return tuple(sorted(kept.values(), key=lambda x: -x.bytes_per_device))
