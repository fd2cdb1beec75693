"""Takes a Hessenberg matrix to Schur form, by multishift QR with aggressive early deflation.

The method is that of LAPACK's `hseqr`. All of its steps are similarities on one window of the
diagonal. One rank finds each, and all apply it by products: two collectives to a window, in which
a rank receives the window's rows. A sweep has a bulge for every four rows of a window, and moves
half a window at a time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._jax.fusion import first, last, slice_in_dim, take, update_in_dim
from .._jax.phases import phase
from .._kernels import Buffer, NativeKernels, iterate, schur
from .._layout import Index
from .rows import Rows, span, within

_MOST_STALLED = 100  # sweeps in a row that deflate nothing
_STALLED_TO_WIDEN = 4
_ENOUGH = 7  # If one in so many of a window's eigenvalues has converged, the sweep is left out.


class _Progress(NamedTuple):
    splits: jax.Array  # whether the subdiagonal is zero in each row
    end: Index  # the rows from here on have converged
    stalled: Index


class _Iteration:
    def __init__(self, h: Rows, z: Rows | None, size: int, kernels: NativeKernels):
        self.h, self.z, self.size, self.kernels = h, z, size, kernels
        self.buffers = [h] if z is None else [h, z]

    def top(self, splits: jax.Array, row: Index) -> jax.Array:
        """Where the unreduced block that holds this row begins."""
        return last(splits & within(len(splits), 0, row + 1)).clip(0)

    def transform(
        self,
        progress: _Progress,
        lo: Index,
        hi: Index,
        find: Callable[[jax.Array, Index], Sequence[jax.Array]],
    ) -> tuple[_Progress, Sequence[jax.Array]]:
        """Applies the similarity on rows lo, ..., hi - 1 that find(window, its corner) gives.

        Without Schur vectors, only the blocks that have not converged are kept up to date.
        """
        h, size, kernels = self.h, self.size, self.kernels
        start = jnp.maximum(hi - size, 0)
        strip = h.strip(start, size)
        window = h.in_order(slice_in_dim(strip, start, size, 1), start)
        window, u, *rest = h.grid.on_root(find, window, start)
        h.write((h.first(start), start), h.share(window, start))

        n, inner = h.shape[0], span(lo - start, hi - start)
        top, stop = (self.top(progress.splits, lo), progress.end) if self.z is None else (0, n)
        # H(lo:hi, hi:) = U^H H(lo:hi, hi:), where the strip's rows are not in their order.
        mixer = take(h.share(u.conj().T, start), h.stacking(start, size), 1)
        mine, later = (
            span(h.first(lo) - h.first(start), h.first(hi) - h.first(start)),
            span(hi, stop),
        )
        kernels.gemm(
            1, Buffer(mixer)[mine, :], Buffer(strip)[:, later], h[h.rows(lo, hi), later], beta=0
        )
        # H(:lo, lo:hi) = H(:lo, lo:hi) U, and the same for all of Z
        for x, rows in zip(self.buffers, (h.rows(top, lo), h.rows(0, n)), strict=False):
            panel = Buffer(x.columns(start, size))
            kernels.gemm(
                1, panel[rows, inner], Buffer(u)[inner, inner], x[rows, span(lo, hi)], beta=0
            )

        splits = update_in_dim(progress.splits, window.ravel()[size :: size + 1] == 0, start + 1, 0)
        return progress._replace(splits=splits), rest

    def sweep(self, progress: _Progress, shifts: jax.Array, bulges: Index) -> _Progress:
        """Chases so many bulges through the last unreduced block, which may be none."""
        top, end = self.top(progress.splits, progress.end - 1), progress.end

        def advance(
            state: tuple[_Progress, Index, jax.Array],
        ) -> tuple[_Progress, Index, jax.Array]:
            progress, lead, reflectors = (
                state  # The first bulge has cleared the columns before lead.
            )
            lo = jnp.maximum(top, lead - 2 * (bulges - 1))
            hi = jnp.minimum(end, lo + self.size)
            goal = jnp.where(hi < end, hi - 3, end + 2 * bulges)

            def find(window: jax.Array, start: Index) -> Sequence[jax.Array]:
                places = (x - start for x in (lo, hi, top, end, lead, goal))
                return schur.chase(self.kernels, window, shifts, reflectors, bulges, *places)

            progress, (reflectors,) = self.transform(progress, lo, hi, find)
            return progress, goal, reflectors

        # A block that fits a window is solved there at once.
        lead = jnp.where((bulges > 0) & (end - top >= self.size), top - 1, end)
        start = progress, lead, jnp.zeros((len(shifts), 3), self.h.dtype)
        return iterate(lambda state: state[1] < end, advance, start, *self.buffers)[0]

    def turn(self, progress: _Progress) -> _Progress:
        """Deflates at the bottom, and then sweeps with the eigenvalues that would not."""
        splits, end, stalled = progress
        size, most = self.size, max(1, self.size // 4 - 1)
        # The window needs the column before it, and reaches up to a split if there is one.
        highest = jnp.where(end <= size, 0, end - size + 1)
        usual = jnp.where(stalled < _STALLED_TO_WIDEN, end - max(1, 3 * size // 4), 0)
        split = first(splits & within(len(splits), highest, end))
        lo = jnp.minimum(split, jnp.maximum(usual, highest))

        def find(window: jax.Array, start: Index) -> Sequence[jax.Array]:
            return schur.deflate(self.kernels, window, most, lo - start, end - start, stalled)

        progress, (shifts, counts) = self.transform(progress, lo, end, find)
        # After a failure in a kernel these may be anything, and the loops must still end.
        converged, bulges = counts[0].clip(0, end - lo), counts[1].clip(0, most)
        progress = _Progress(progress.splits, end - converged, jnp.where(converged, 0, stalled + 1))
        if size >= self.h.shape[0]:
            return progress
        return self.sweep(progress, shifts, jnp.where(_ENOUGH * converged > end - lo, 0, bulges))


@phase("qr_iteration")
def converge(h: Rows, z: Rows | None, window: int, kernels: NativeKernels) -> jax.Array:
    """Overwrites H by its Schur form, and multiplies z by the vectors. Says whether it failed.

    Without z, only the blocks on the diagonal are right. A window has 8 rows or more, or all.
    """
    iteration = _Iteration(h, z, window, kernels)
    start = _Progress(h.band(-1)[:, 0] == 0, jnp.int32(h.shape[0]), jnp.int32(0))
    found = iterate(
        lambda x: (x.end > 0) & (x.stalled < _MOST_STALLED),
        iteration.turn,
        start,
        *iteration.buffers,
    )
    return found.end > 0
