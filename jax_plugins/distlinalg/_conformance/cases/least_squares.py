"""QR, least squares and the pseudoinverse."""

import numpy as np
from numpy.typing import DTypeLike

from ... import _api as dl
from ..._api.arguments import DTYPES
from ..._plan import Shape
from ..checks import assert_close, assert_qr
from ..configuration import Configuration
from ..matrices import adjoint, hard_matrices, random, unitary
from ..registry import case


@case(each=DTYPES)
def qr_of_hard_matrices(on: Configuration, dtype: DTypeLike) -> None:
    square, skinny = hard_matrices(28, 20, dtype), hard_matrices(203, 6, dtype)
    first, second = on.each(lambda *both: [dl.qr(a) for a in both], square, skinny)
    assert_qr(square, *first)
    assert_qr(skinny, *second)


@case(each=[(19, 12), (12, 19), (1, 1), (40, 1)], composite=True)
def qr_modes(on: Configuration, shape: Shape) -> None:
    a = random(shape, "complex128")
    modes = "reduced", "complete", "r", "raw"
    with dl.options(block_size=5):
        reduced, complete, r, raw = on.run(lambda a: [dl.qr(a, mode) for mode in modes], a)
    for result, expected in ((reduced, np.linalg.qr(a)), (complete, np.linalg.qr(a, "complete"))):
        assert [x.shape for x in result] == [x.shape for x in expected]
        assert_qr(a, *result)
    assert_close(r, reduced.R)
    assert_close(raw, np.linalg.qr(a, "raw"))


@case(composite=True)
def tall_skinny_stays_orthogonal_at_condition_1e15(on: Configuration) -> None:
    a = (unitary(4096, 32, "float64") * np.geomspace(1, 1e-15, 32)) @ unitary(32, 32, "float64")
    q, r = on.run(dl.qr, a)
    assert_qr(a, q, r)
    assert abs(q.T @ q - np.eye(32)).max() < 1e-14


@case(rows=[(12, 8), (4, 96)], composite=True)
def lstsq_and_pinv(on: Configuration, m: int, n: int) -> None:
    low_rank = random((m, 3), "complex128") @ random((3, n), "complex128")
    a = np.stack([random((m, n), "complex128"), low_rank, 0 * low_rank, np.nan * low_rank])
    b = random((m, 2), "complex128")
    (x, residuals, rank, s), inverse = on.each(lambda a: (dl.lstsq(a, b), dl.pinv(a)), a)
    assert rank[:3].tolist() == [min(m, n), 3, 0]
    for i in range(3):
        expected, _, _, values = np.linalg.lstsq(a[i], b)
        assert_close((x[i], s[i], inverse[i]), (expected, values, np.linalg.pinv(a[i], 1e-12)))
        np.testing.assert_allclose(residuals[i], (abs(a[i] @ expected - b) ** 2).sum(0), atol=1e-12)
    assert np.isnan(x[3]).all() and np.isnan(inverse[3]).all()


@case(composite=True)
def infinite_right_hand_side(on: Configuration) -> None:
    a, b = random((12, 5)), random((12, 2))
    b[3, 0] = np.inf
    x = on.run(dl.lstsq, a, b)[0]
    assert np.isnan(x[:, 0]).all()
    assert_close(x[:, 1], np.linalg.lstsq(a, b[:, 1])[0])


@case(composite=True)
def hermitian_pinv(on: Configuration) -> None:
    half = random((12, 5), "complex128")
    a = (half * [1, -1, 2, -3, 1]) @ adjoint(half)
    assert_close(on.run(lambda a: dl.pinv(a, hermitian=True), a), np.linalg.pinv(a, 1e-12))
