"""Has the processes compare their plans as they lower a call, before any enters a collective.

They talk through the key-value store of `jax.distributed`, so no device takes part. Only programs
on all the devices are compared, since lowering is not told which processes share a smaller mesh.
"""

import collections
import functools
import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable
from typing import Self, cast

import jax

from . import _explanation, _options
from ._jax import private

# A process may be late, or another may lower a program only to look at it. So the wait is short,
# and a late process still finds what the others have said.
PATIENCE = 10  # seconds
_FAILED = "failed: "
_HEARD = "heard"
_START = "distlinalg/start"

_refusals: collections.Counter[str] = collections.Counter()  # by call; every process counts alike
_proposals: collections.Counter[tuple[str, str]] = collections.Counter()
_unattended: list[object] = []  # the last program that some process did not come to


class Disagreement(RuntimeError):
    """The processes are out of step, so none may recover by lowering the program otherwise."""


def spans_all_processes(devices: int | None) -> bool:
    several = jax.distributed.is_initialized() and jax.process_count() > 1
    return several and devices == jax.device_count()


def raised_everywhere(error: Exception, devices: int) -> bool:
    """Whether all processes of a program on this many devices raise as they lower it."""
    compared = spans_all_processes(devices) or devices <= jax.local_device_count()
    return (compared or jax.process_count() == 1) and not isinstance(error, Disagreement)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _say(folder: str, rank: int, key: str, text: str) -> None:
    store, _ = private.distributed_store()
    store.key_value_set(f"{folder}/{rank}/{key}", text, allow_overwrite=True)


def _heard(folder: str) -> dict[int, dict[str, str]]:
    """What each process has said, by key."""
    store, _ = private.distributed_store()
    said: dict[int, dict[str, str]] = {rank: {} for rank in range(jax.process_count())}
    for path, text in store.key_value_dir_get(folder):
        rank, key = path.split("/")[-2:]
        said[int(rank)][key] = text
    return said


def announce() -> None:
    """Tells from which order XLA_FLAGS has calls routed, or 0, and which calls; or its error.

    JAX's backends start after this and wait for each other, so nobody need wait to hear it.
    """
    try:
        options = _options.parse_flags(os.environ.get("XLA_FLAGS", ""))
        order = options.min_size * (options.intercept != "off" and options.engine != "local")
        text = f"{order} {options.intercept}"
    except ValueError as error:
        text = f"{_FAILED}{error}"
    _say(_START, private.distributed_store()[1], "routing", text)


@functools.cache
def _routed_orders() -> dict[int, tuple[int, str]]:
    announced = {rank: said["routing"] for rank, said in _heard(_START).items() if said}
    for rank, text in announced.items():
        if text.startswith(_FAILED):
            raise RuntimeError(f"jax-distlinalg: process {rank} {text}")
    return {rank: (int(text.split()[0]), text.split()[-1]) for rank, text in announced.items()}


def require_valid_flags() -> None:
    """Raises if any process has an error in the plugin's own part of XLA_FLAGS."""
    if jax.distributed.is_initialized():
        _routed_orders()


def require_same_routing(entries: int) -> None:
    """For a stock call on an array of this size, which a process may not lower through us."""
    routes = {0 < order**2 <= entries: rank for rank, (order, _) in _routed_orders().items()}
    if len(routes) > 1:
        raise Disagreement(
            f"jax-distlinalg: process {routes[True]} would route this stock JAX call and process "
            f"{routes[False]} would not. Give every process the same xla_distlinalg_intercept, "
            "min_size and engine in XLA_FLAGS."
        )


def require_same_scope() -> None:
    """For any program, since only one that routes its own products looks for them."""
    if len({order * (scope == "all") for order, scope in _routed_orders().values()}) > 1:
        raise Disagreement(
            "jax-distlinalg: the processes would not route the same products. With "
            "xla_distlinalg_intercept=all, give each the same intercept, min_size and engine."
        )


def agreed[P](call: str, program: object, propose: Callable[[], tuple[P, str]]) -> P:
    """The plan that `propose` gives and describes. If that fails or differs anywhere, all raise."""
    folder, me = f"distlinalg/{_digest(call)}/{_refusals[call]}", jax.process_index()
    _routed_orders()
    try:
        plan, mine = propose()
    except Exception as error:
        _say(folder, me, "failure", f"{_FAILED}{error}")
        _refusals[call] += 1
        if ahead := _gone_ahead(folder, me):
            raise Disagreement(f"{error}\nProcesses {ahead} have gone on with {call}.") from error
        raise

    # One call may come many times, with one plan or several. Each time has a key of its own.
    key = f"{_digest(mine)}-{_proposals[folder, mine]}"
    _proposals[folder, mine] += 1
    _say(folder, me, key, mine)

    deadline, pause = time.monotonic() + PATIENCE * (program not in _unattended), 0.001
    while True:
        said = _heard(folder)
        if not (absent := [rank for rank in said if key not in said[rank]]):
            return plan
        for rank in absent:
            if other := max(
                (said[rank][k] for k in said[rank].keys() - said[me].keys()), default=""
            ):
                _refusals[call] += 1
                _say(folder, me, _HEARD, "")
                raise _complaint(call, rank, other, mine)
        if time.monotonic() > deadline:
            if not key.endswith("-0"):  # A second look at a plan they all had contradicts nobody.
                _say(folder, me, key, "")
            if program not in _unattended:
                _explanation.logger.warning(
                    f"jax-distlinalg: after {PATIENCE} s, processes {absent} have not come to "
                    f"{call}. Going on. Unless they make the same call, running it will hang."
                )
            _unattended[:] = [program]
            return plan
        time.sleep(pause := min(2 * pause, 0.25))


def _gone_ahead(folder: str, me: int) -> list[int]:
    """The processes that proposed a plan, and then stopped waiting before this one failed.

    Those that are still waiting say that they have heard, and later ones are bound to hear.
    """
    deadline = time.monotonic() + PATIENCE
    while True:
        said = _heard(folder)
        ahead = [
            rank
            for rank, theirs in said.items()
            if not {_HEARD, "failure"} & theirs.keys()
            and any(theirs[key] for key in theirs.keys() - said[me].keys())
        ]
        if not ahead or time.monotonic() > deadline:
            return ahead
        time.sleep(0.05)


def _complaint(call: str, rank: int, theirs: str, mine: str) -> RuntimeError:
    if theirs.startswith(_FAILED):
        return RuntimeError(f"jax-distlinalg: in {call}, process {rank} {theirs}")
    return Disagreement(
        f"jax-distlinalg: the processes have different plans for {call}, and would hang.\n"
        f"  process {jax.process_index()}: {mine}\n  process {rank}: {theirs}\n"
        "Give every process the same options, XLA_CLIENT_MEM_FRACTION and versions."
    )


class Meeting:
    """Takes some processes through steps on the host together. If one fails, all raise.

    Each step is a call of `attempt`. The first shows that all have come, so only it has a deadline.
    """

    PATIENCE = 300  # seconds
    _held: collections.Counter[tuple[int, ...]] = collections.Counter()  # noqa: RUF012

    def __init__(self, name: str, processes: Iterable[int]):
        self.name, self.processes, self._step = name, tuple(sorted({*processes})), 0
        self._held[self.processes] += 1
        self._folder = f"distlinalg/{_digest(str(self.processes))}/{self._held[self.processes]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Those who have gone on to the next step hear that this process will not."""
        if error is not None and len(self.processes) > 1:
            self._tell(f"{_FAILED}{error!r}")

    def _tell(self, text: str) -> str:
        folder, self._step = f"{self._folder}/{self._step}", self._step + 1
        _say(folder, jax.process_index(), "outcome", text)
        return folder

    def _exchange(self, text: str) -> dict[int, str]:
        deadline = time.monotonic() + (math.inf if self._step else self.PATIENCE)
        folder, pause = self._tell(text), 0.001
        while True:
            said = _heard(folder)
            if not (absent := [rank for rank in self.processes if not said[rank]]):
                return {rank: said[rank]["outcome"] for rank in self.processes}
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"jax-distlinalg: after {self.PATIENCE} s, processes {absent} have not come to "
                    f"{self.name}. Call it in every process that has a device of the mesh."
                )
            time.sleep(pause := min(2 * pause, 0.05))

    def attempt[T](self, step: Callable[[], T]) -> list[T]:
        """What the step gives in each process, which must pass through JSON."""
        if len(self.processes) == 1:
            return [step()]
        try:
            text = json.dumps(step())
        except Exception as error:
            self._exchange(f"{_FAILED}{error!r}")
            raise
        said = self._exchange(text)
        for rank, text in said.items():
            if text.startswith(_FAILED):
                raise RuntimeError(f"jax-distlinalg: in {self.name}, process {rank} {text}")
        return list(map(json.loads, said.values()))

    def alone[T](self, step: Callable[[], T]) -> T:
        """What the step gives in this process, which the others are not told."""
        found: list[T] = []
        self.attempt(lambda: found.append(step()))
        return found[0]

    def agree[T](self, step: Callable[[], T]) -> T:
        """What the step gives, which must be the same in every process."""
        first, *rest = found = self.attempt(lambda: [self.name, step()])
        if different := [x for x in rest if x != first]:
            raise Disagreement(
                f"jax-distlinalg: the processes differ in {self.name}.\n"
                f"  process {self.processes[0]}: {first}\n"
                f"  process {self.processes[found.index(different[0])]}: {different[0]}\n"
                "Give every process the same arguments and options."
            )
        return cast(T, first[1])

    def lead[T](self, step: Callable[[], T]) -> T:
        """What the step gives in the first process, which alone takes it."""
        leads = jax.process_index() == self.processes[0]
        return cast(T, self.attempt(lambda: step() if leads else None)[0])
