"""From a request, a mesh, a machine and the options to a plan. It looks at no device or array."""

from . import blocks, eigensolvers, methods, report, windows
from .placement import place, spread_batch, stack_length
from .planner import Plan, Planner, make_plan
from .types import SMALL_ORDER, Algorithm, Axes, Machine, Placement, Problem, Request, Shape, Traits

__all__ = [
    "SMALL_ORDER",
    "Algorithm",
    "Axes",
    "Machine",
    "Placement",
    "Plan",
    "Planner",
    "Problem",
    "Request",
    "Shape",
    "Traits",
    "blocks",
    "eigensolvers",
    "make_plan",
    "methods",
    "place",
    "report",
    "spread_batch",
    "stack_length",
    "windows",
]
