"""Binds each step of a routine to a method and a provider, and keeps the list for `explain`."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax

from .._algorithms import (
    Factorize,
    Heevx,
    Trsm,
    cholesky,
    cholesky_qr,
    eigen,
    householder,
    lu,
    triangular,
    tsqr,
)
from .._algorithms.two_stage import TwoStages
from .._kernels import Kernels, NativeKernels, PortableKernels, spectra
from .._layout import Matrix, Tiling
from .._providers import cusolvermp, local
from . import eigensolvers, methods
from .placement import place
from .types import Algorithm, Placement, Problem, Shape

# The reductions to condensed form do 8 n^2 flops on every rank for each column of a tile.
_REDUCTION_BLOCK = 32


class Step(NamedTuple):
    name: str  # LAPACK's, where it has one
    method: str
    provider: str  # "xla" for the plugin's algorithms, "cusolvermp", "jaxlib", or "native" handlers


@dataclasses.dataclass(frozen=True)
class Plan:
    placement: Placement
    steps: tuple[Step, ...]
    algorithm: Algorithm  # with those steps bound
    deferred: bool  # whether kernels keep their failures for a vote, which must follow
    takes_stacks: bool  # whether its matrices may have a leading batch dimension


class Planner:
    """A routine asks for its steps here, and gets the functions that carry them out."""

    def __init__(self, placement: Placement):
        self.placement, self.problem = placement, placement.problem
        self.machine = placement.problem.machine
        self.steps: list[Step] = []
        self.takes_stacks = False
        self.block, self.tiling = placement.block, Tiling(placement.block, placement.in_place)
        self.reduction_block = min(self.block, _REDUCTION_BLOCK)
        machine, on_gpu = self.machine, self.machine.platform != "cpu"
        # How many devices of this process share its cores.
        self.peers = max(1, min(machine.devices, machine.process_devices))
        # Kernels can fail on one rank alone, unless the ranks are CPU devices of one process.
        apart = on_gpu or machine.processes > 1
        self.deferred = machine.native and placement.grid.size > 1 and apart
        self.kernels: Kernels = PortableKernels()
        if machine.native:
            fused = on_gpu and self.problem.options.precision != "native"
            self.kernels = NativeKernels(self.peers, on_gpu, fused=fused, deferred=self.deferred)

    def to_overwrite(self, a: Matrix) -> Matrix:
        """The first operand, in tiles that a factorization may work in."""
        way, kernels = self.placement.in_place, self.kernels
        one_gpu = self.placement.grid.size == 1 and self.machine.platform == "cuda"
        stays = one_gpu or (way and way.tiles.local_shape == a.stored.shape)
        if self.problem.kept and stays and isinstance(kernels, NativeKernels):
            a = a.with_local(kernels.duplicate(a.local))
        return self.tiling.enter(a)

    def step[F](self, name: str, method: str, function: F, provider: str = "xla") -> F:
        if Step(name, method, provider) not in self.steps:
            self.steps.append(Step(name, method, provider))
        return function

    def native(self, routine: str) -> NativeKernels:
        """The kernels, for a routine that has no others."""
        if not isinstance(self.kernels, NativeKernels):
            raise NotImplementedError(
                f"{routine} runs on CPUs and NVIDIA GPUs, but the platform is "
                f"{self.machine.platform}. Put the matrix on the CPU with jax.device_put."
            )
        return self.kernels

    def _by_cusolvermp(self, shape: Shape, *, if_named: bool = False) -> bool:
        layout = self.placement.grid.cyclic(shape, min(self.block, *shape))
        engine = self.problem.options.engine if if_named else self.placement.engine
        return engine == "cusolvermp" and cusolvermp.takes(layout)

    def potrf(self, a: Shape, *, adjoint: bool = False) -> Factorize:
        """The matrix may be stored as its `adjoint`, which cuSOLVERMp would copy."""
        if self._by_cusolvermp(a) and not adjoint:
            return self.step("potrf", "Cholesky", cusolvermp.potrf, "cusolvermp")
        return self.step("potrf", "Cholesky", partial(cholesky.factor, kernels=self.kernels))

    def trsm(self, b: Shape) -> Trsm:
        if self.placement.narrow(b):
            narrow = partial(triangular.solve_narrow, kernels=self.kernels)
            solve = self.step("trsm", "replicated right-hand sides", narrow)
        else:
            wide = partial(triangular.solve_wide, kernels=self.kernels)
            solve = self.step("trsm", "right-hand sides in tiles", wide)
        return solve if self.machine.platform == "cuda" else partial(triangular.lifted, solve)

    def potrs(self, u: Shape, b: Shape) -> Callable[[Matrix, Matrix], Matrix]:
        if self._by_cusolvermp(u):
            return self.step("potrs", "substitution", cusolvermp.potrs, "cusolvermp")
        trsm = partial(self.trsm(b), lower=False, unit=False)
        return lambda u, b: trsm(u, trsm(u, b, adjoint=True), adjoint=False)

    def getrf(self) -> Factorize:
        method = "tournament pivoting" if self.placement.grid.rows > 1 else "partial pivoting"
        return self.step("getrf", method, partial(lu.factor, kernels=self.kernels))

    def geqrf(self, a: Shape) -> Factorize:
        ours: Factorize = partial(householder.factor, kernels=self.kernels)
        if self._by_cusolvermp(a):
            theirs = partial(cusolvermp.geqrf, fallback=ours)
            return self.step("geqrf", "probed, or else by xla", theirs, "cusolvermp")
        method = "Householder" + ", with panels by TSQR" * (self.placement.grid.rows > 1)
        return self.step("geqrf", method, ours)

    def tall_qr(self, a: Shape, *, products: bool = True) -> tsqr.TallQR | None:
        """None unless the matrix is so skinny that every rank can hold its triangle."""
        if not methods.skinny(self.placement, a):
            return None
        if products and methods.cholesky_qr_pays(self.problem, self.placement.grid.size):
            by_products = partial(cholesky_qr.factor, only_r=a not in self.problem.results)
            return self.step("geqrf", "CholeskyQR first, then TSQR", by_products)
        return self.step("geqrf", "TSQR", tsqr.factor)

    def two_stages(self, routine: str, n: int, subset: tuple[int, int], vectors: bool) -> TwoStages:
        assert isinstance(self.kernels, NativeKernels)
        shape = eigensolvers.tiles_and_band(self.placement, n, routine)
        return TwoStages(self.kernels, subset, vectors, *shape)

    def heevx(self, a: Shape, subset: tuple[int, int], vectors: bool) -> tuple[Heevx, int]:
        """The step, and the order of the tiles that it would have its matrix in."""
        job: dict[str, Any] = {"subset": subset, "vectors": vectors}
        if self.placement.alone and not eigensolvers.two_stages_pay(self.problem, a[0]):
            return self.step(
                "heevx", "syevd", partial(eigen.on_one_device, **job), "jaxlib"
            ), self.block
        ours: Heevx
        if self.machine.native:
            solver = self.two_stages("eigh", a[0], subset, vectors)
            ours, block, method = solver.pairs, solver.block, solver.method
        else:
            block, method = self.reduction_block, "tridiagonal reduction, divide and conquer"
            job |= {"block": self.block, "narrow": block}
            ours = partial(eigen.in_one_stage, kernels=self.kernels, **job)
        # The library reduces in one stage, which is slower, so it runs only where it is named.
        if self._by_cusolvermp(a, if_named=True):
            theirs = partial(cusolvermp.heevx, subset=subset, vectors=vectors, fallback=ours)
            return self.step("heevx", "probed, or else by xla", theirs, "cusolvermp"), self.block
        return self.step("heevx", method, ours), block

    def permute(self, a: Shape) -> Callable[[Matrix, jax.Array], Matrix]:
        if self.placement.layout(a).replicated:
            return self.step("laswp", "replicated", lambda a, order: a.with_local(a.local[order]))
        return self.step(
            "laswp", "in tiles", lambda a, i: lu.permute(a.cyclic(self.block), i, self.kernels)
        )

    # The local engine's steps.

    def posv(self) -> Callable[[jax.Array, jax.Array], Sequence[jax.Array]]:
        if self.machine.native:
            return self.step("posv", "Cholesky", partial(local.posv, peers=self.peers), "native")
        return self.step("posv", "Cholesky", local.portable_posv, "jaxlib")

    def retry(self) -> spectra.Retry:
        """How a batch's failures get a second spectral method, with no collective."""
        batch_axes = self.placement.batch_axes
        if all(size == 1 for size in self.machine.axes.values()):
            return spectra.retry_each
        if all(axes or n == 1 for axes, n in zip(batch_axes, self.problem.batch, strict=True)):
            return partial(local.retry_in_shards, batch_axes)
        # A GPU's library takes as long over a matrix of zeros as over any other.
        return spectra.retry_masked if self.machine.platform == "cpu" else lambda _, __, x: x[1:]


def make_plan(problem: Problem, choose_steps: Callable[[Planner], Algorithm]) -> Plan:
    planner = Planner(place(problem))
    algorithm = choose_steps(planner)
    return Plan(
        planner.placement, tuple(planner.steps), algorithm, planner.deferred, planner.takes_stacks
    )
