import numpy as np
import pytest
import scipy.linalg
from support import (
    DTYPES,
    adjoint,
    assert_close,
    assert_product,
    assert_small,
    assert_solves,
    hard_matrices,
    minij,
    norm,
    random,
)

from jax_plugins import distlinalg as dl


def assert_lu(engine, a, lu, pivots):
    (m, n), k = a.shape, min(a.shape)
    assert lu.dtype == a.dtype and pivots.dtype == np.int32 and pivots.shape == (k,)
    permuted = a.copy()
    for i, j in enumerate(pivots):
        assert i <= j < m
        permuted[[i, j]] = permuted[[j, i]]
    lower = np.tril(lu, -1)[:, :k] + np.eye(m, k)
    # Complex pivots are chosen by |re| + |im|, and cuSOLVERMp's are not always the largest.
    assert abs(lower).max() < (10 if engine == "cusolvermp" else 1.5)
    assert_product(permuted, lower, np.triu(lu)[:k, :n])


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_matrices(on, dtype):
    a, b = hard_matrices(28, 28, dtype), random((28,), dtype)

    def both(a):
        return dl.lu_factor(a, with_info=True), dl.solve(a, a @ b), a @ b

    ((lu, pivots), info), x, sides = on.each(both, a)
    for i, case in enumerate(zip(a, lu, pivots, strict=True)):
        # With equal columns, pivots shrink until cuSOLVER's reciprocal of one overflows.
        if not (i == 11 and info[i] > 0 and np.isnan(lu[i]).all() and on.on_gpu):
            assert_lu(on.engine, *case)
    assert info[[0, 8, 9, 10]].tolist() == [0, 0, 2, 1]
    assert np.isnan(x[info > 0]).all()
    regular = [0, 2, 5, 6, 7, 8]
    assert_solves(a[regular], x[regular, :, None], sides[regular, :, None])


@pytest.mark.parametrize("shape", [(29, 29), (36, 12), (12, 36), (1, 1)])
def test_factors_are_those_of_scipy(on, shape):
    a = random(shape)
    with dl.options(block_size=5):
        factors = on.run(dl.lu_factor, a)
    assert_lu(on.engine, a, *factors)
    if on.engine != "cusolvermp":
        assert_close(factors, scipy.linalg.lu_factor(a))


@pytest.mark.composite
def test_systems(on):
    a, b = random((20, 20), "complex128"), random((20, 12), "complex128")

    def everything(a, b):
        factors = dl.lu_factor(a)
        solutions = [dl.lu_solve(factors, x, trans) for trans, x in enumerate((b, b[:, 0], b))]
        return solutions, dl.solve(a, b), dl.inv(a), dl.slogdet(a), dl.det(a)

    (plain, transposed, conjugated), x, inverse, slogdet, det = on.run(everything, a, b)
    for case in [(a, plain, b), (a.T, transposed, b[:, 0]), (adjoint(a), conjugated, b), (a, x, b)]:
        assert_solves(*case)
    assert_small(a @ inverse - np.eye(20), norm(a) * norm(inverse), a.dtype)
    assert_close([*slogdet, det], [*np.linalg.slogdet(a), np.linalg.det(a)])


@pytest.mark.composite
def test_reversed_singular_and_not_finite(on):
    a = np.stack([minij(16)[::-1]] * 4)
    a[1, :, 9], a[2, 15, 0], a[3, 0, 15] = 0, np.nan, np.inf

    def attempt(a):
        return dl.solve(a, np.ones(16), with_info=True), dl.slogdet(a), dl.lu_factor(a)[0]

    (x, info), (sign, logdet), lu = on.each(attempt, a)
    assert_close(x[0], np.eye(16)[0])
    assert info.tolist() == [0, 10, 1, 1] and np.isnan(x[1:]).all()
    assert sign[:2].tolist() == [1, 0] and abs(logdet[0]) < 1e-12 and logdet[1] == -np.inf
    assert np.isfinite(lu[:2]).all() and all(np.isnan(y[2:]).all() for y in (sign, logdet, lu))
