"""Describes plans as they are lowered, for `explain`, the `log` option and the other processes."""

import math
from typing import Any

from jax.extend.core import jaxprs_in_params

from .. import _explanation
from . import workspace
from .planner import Plan
from .types import Problem


def format_bytes(count: float) -> str:
    power = min(int(math.log(max(count, 1), 1024)), 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _bytes(variables: Any) -> int:
    return sum(v.aval.size * v.aval.dtype.itemsize for v in variables)


def traffic(jaxpr: Any, ranks: int) -> tuple[float, int]:
    """The bytes that each rank sends, by ring algorithms, and the number of collectives."""
    sent, calls = 0.0, 0
    for equation in jaxpr.eqns:
        if "pivot_again" in str(equation.source_info.name_stack):  # for a nearly singular panel
            continue
        name, groups = equation.primitive.name, equation.params.get("axis_index_groups")
        size = len(groups[0]) if groups else ranks
        share = (size - 1) / size
        factor = {"all_gather": size - 1, "all_to_all": share, "ppermute": 1}.get(name)
        factor = 2 * share if name in ("psum", "pmin", "pmax") else factor
        if factor is not None:
            sent, calls = sent + factor * _bytes(equation.invars), calls + 1
        for inner in jaxprs_in_params(equation.params):
            inner_sent, inner_calls = traffic(inner, ranks)
            trips = equation.params.get("length", 1)
            sent, calls = sent + trips * inner_sent, calls + trips * inner_calls
    return sent, calls


def _steps(plan: Plan) -> list[str]:
    moves = ["redistribution in place"] * bool(plan.placement.in_place)
    return moves + [f"{name} by {provider} ({method})" for name, method, provider in plan.steps]


def call(problem: Problem) -> str:
    """Names a problem, by all that is the same wherever the same function is called."""
    operands = ", ".join(f"{problem.dtype}{[*problem.batch, *x]}" for x in problem.operands)
    return (
        f"{problem.request} of {operands} on the mesh {dict(problem.machine.axes)}"
        f" with the sharding {(*problem.batch_axes, *problem.matrix_axes)}"
    )


def summary(plan: Plan) -> str:
    """All in which two plans for one problem can differ."""
    engine, grid, block = plan.placement.engine, plan.placement.grid, plan.placement.block
    tiles = [f"{grid.rows}x{grid.cols} grid, block size {block}"] * bool(block)
    return ", ".join([f"{engine} engine", *tiles, *_steps(plan)])


def publish(name: str, plan: Plan, program: Any) -> None:
    placement, grid = plan.placement, plan.placement.grid
    sent, calls = traffic(program, grid.size)
    exchanged = f"{format_bytes(sent)} per device, in {calls} collectives"
    if grid.size > 1 and any(step.provider == "cusolvermp" for step in plan.steps):
        exchanged += ", besides cuSOLVERMp's own"
    batch_axes = sum(placement.batch_axes, ())
    groups = placement.problem.machine.size(batch_axes)
    native = workspace.of_plan(plan)
    rows = {
        "engine": f"{placement.engine} ({placement.reason})",
        "grid": f"{grid.rows}x{grid.cols}" + (f" over {', '.join(grid.axes)}" if grid.axes else ""),
        "batch": batch_axes
        and f"{groups} groups over {', '.join(batch_axes)}" + ", by exchange" * placement.exchanged,
        "block size": placement.block or "whole matrices",
        "method": "\n".join(_steps(plan)),
        "workspace": native and f"about {format_bytes(native)} per device",
        "bytes exchanged": exchanged,
    }
    _explanation.describe(
        name,
        program.in_avals,
        rows,
        reason=placement.reason,
        engine=placement.engine,
        grid=(grid.rows, grid.cols),
        block_size=placement.block or None,
        steps=plan.steps,
        bytes_exchanged=round(sent),
        workspace_bytes=native,
    )


def publish_stock(name: str, reason: str, ctx: Any) -> None:
    """For a stock call that is not routed, as it is lowered in this context."""
    a, platform = ctx.avals_in[0], ctx.module_context.platforms[0]
    native = workspace.of_library(name, a.shape, a.dtype, platform, vectors=len(ctx.avals_out) > 1)
    rows = {"not routed": reason}
    _explanation.describe(name, ctx.avals_in, rows, reason=reason, workspace_bytes=native)
