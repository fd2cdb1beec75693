"""Every function against stock JAX, with drawn options, dtype, shape, mesh and block size."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from ... import _api as dl
from ..._api.arguments import DTYPES
from ..configuration import Configuration
from ..differential import general, stock, subjects, trial
from ..differential.families import Form, Source
from ..registry import case
from .properties import _mesh

SUBJECTS = subjects.SUBJECTS | general.SUBJECTS


def _shape(draw: np.random.Generator, form: Form, ranks: int) -> tuple[int, int]:
    """Mostly of several tiles, and large enough for a triangular matrix to be ill-conditioned."""
    m, n = (int(draw.integers(*((1, 12) if draw.random() < 0.1 else (12, 33)))) for _ in "mn")
    if draw.random() < 0.5 and ranks <= 32:
        m, n = (-(-size // ranks) * ranks for size in (m, n))
    if form != "oblong":
        return n, n
    return [(n, n), (m, n), (m, n), (4 * m, -(-n // 4))][draw.integers(4)]


def _compare(on: Configuration, function: str, name: str, order: int) -> None:
    subject, draw = SUBJECTS[name], np.random.default_rng([on.seed, order, *name.encode()])

    def pick(*choices: Any) -> Any:
        return choices[draw.integers(len(choices))]

    more = {} if order else subject.value_options
    options = {key: pick(*some, *more.get(key, ())) for key, some in subject.options.items()}
    dtype, k, block = np.dtype(pick(*DTYPES)), pick(1, 3, 16), pick("auto", 2, 3, 4, 5, 8, 13)
    routed = pick(False, False, True) and on.engine != "local"
    devices = _mesh(draw, list(on.mesh.devices.flat)).devices
    # Auto axes, since stock calls raise on others.
    mesh = Mesh(devices, tuple("abc"[: devices.ndim]), axis_types=(AxisType.Auto,) * devices.ndim)
    routed &= mesh.size > 1
    source = Source(draw, subject.form, *_shape(draw, subject.form, mesh.size), dtype)
    try:
        with dl.options(block_size=block, intercept="on", min_size=1):
            setting, library = dataclasses.replace(on, mesh=mesh), stock if routed else dl
            faults = trial.faults(setting, subject.given(**options), library, source, k, order)
        if faults:
            raise AssertionError("\n".join([f"{len(faults)} result(s) are off:", *faults[:20]]))
    except Exception as error:
        count, processes = on.mesh.size, jax.process_count()
        prefix = "" if on.on_gpu or processes > 1 else f"JAX_NUM_CPU_DEVICES={count} "
        error.add_note(
            f"{'Routed ' * routed}{name} with {options}: {dtype}[{source.m}, {source.n}], "
            f"{k} columns, mesh {devices.shape}, block {block}.\n"
            f"To repeat it, on {count} device(s) in {processes} process(es):\n"
            f"{prefix}jax-distlinalg conformance 'differential.{function}({name})' "
            f"--engine {on.engine} --seed {on.seed}"
        )
        raise


def _for_each_subject(order: int) -> Any:
    names = [name for name, subject in SUBJECTS.items() if subject.highest_order >= order]
    return case(each=names, composite=True, repeated=True)


@_for_each_subject(0)
def values(on: Configuration, name: str) -> None:
    _compare(on, "values", name, 0)


@_for_each_subject(1)
def gradient(on: Configuration, name: str) -> None:
    _compare(on, "gradient", name, 1)


@_for_each_subject(2)
def hessian(on: Configuration, name: str) -> None:
    _compare(on, "hessian", name, 2)
