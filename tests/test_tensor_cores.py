"""Large single-precision products, which a Hopper GPU makes of 16-bit ones.

On other devices these test the library's product, at a smaller size.
"""

import jax
import numpy as np
import pytest

from jax_plugins.distlinalg._algorithms import product
from jax_plugins.distlinalg._conformance.matrices import adjoint, random
from jax_plugins.distlinalg._kernels import Buffer, NativeKernels
from jax_plugins.distlinalg._layout import LocalAxis

EPS = np.finfo("float32").eps


@pytest.fixture
def sizes():
    return (2001, 4500, 1301) if jax.default_backend() == "gpu" else (41, 90, 27)


def kernels(fused):
    return NativeKernels(1, jax.default_backend() == "gpu", fused=fused)


def multiply(a, b, flips=(False, False), fused=True):
    factors = (adjoint(x) if flip else x for x, flip in zip((a, b), flips, strict=True))
    return np.asarray(jax.jit(lambda *xs: product.whole(*xs, flips, kernels(fused)))(*factors))


def assert_as_accurate(a, b, flips=(False, False)):
    """In norm, and entry by entry against the size of its terms."""
    a, b = (x.astype("complex64" if np.iscomplexobj(x) else "float32") for x in (a, b))
    exact, size = a.astype("complex128") @ b, abs(a).astype(float) @ abs(b) + 1e-37
    ours, native = (abs(multiply(a, b, flips, x) - exact) for x in (True, False))
    norm = np.linalg.norm
    assert norm(ours) <= 2 * max(norm(native), EPS * norm(exact))
    # A single term may lose 1 eps in each factor, and 2 in the product of their low planes.
    assert (ours / size).max() <= min(max(2 * (native / size).max(), 4 * EPS), 16 * EPS)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("flips", [(False, True), (True, False)])
def test_forms(sizes, dtype, flips):
    assert_as_accurate(random(sizes[:2], dtype), random(sizes[1:], dtype), flips)


def test_signs_and_scales(sizes):
    (m, k, n), a, b = sizes, random(sizes[:2]), random(sizes[1:])
    inner = np.geomspace(1e-15, 1e15, k)
    assert_as_accurate(abs(a), abs(b))
    assert_as_accurate(abs(a) * inner, abs(b) / inner[:, None])
    assert_as_accurate(a * np.geomspace(1e-9, 1e9, m)[:, None], b * np.geomspace(1e9, 1e-9, n))
    assert_as_accurate(a * 1e-30, b * 1e30)
    assert_as_accurate(a, np.eye(k, n))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_few_tiny_entries_keep_their_digits(sizes, dtype):
    """Where they alone make an entry of the product, even two together."""
    (m, k, n), a = sizes, random(sizes[:2], dtype)
    b = np.eye(k, n, dtype=dtype) + 1j * np.eye(k, n) if dtype == "complex64" else np.eye(k, n)
    a[3, 5], a[3, 6], a[m - 1, n - 1], b[k - 1, 2] = 1e-12, 1e-20, 1e-15, 1e-13
    a[7, 2], a[7, k - 1], a[8, 2] = 0, 1e-11, 0
    assert_as_accurate(a, b)
    assert_as_accurate(b.T, a.T, (True, True))


def test_triangles_bands_and_zeros(sizes):
    (m, k, n), a, b = sizes, random(sizes[:2]), random(sizes[1:])
    assert_as_accurate(np.triu(a), np.tril(b))
    assert_as_accurate(np.tril(np.triu(a, m // 4), m // 2), np.triu(b, -n // 5))
    assert_as_accurate(a * (np.arange(k) < k // 3), b * (np.arange(k) > k // 2)[:, None])


def test_a_factor_and_its_own_transpose(sizes):
    a = random(sizes[:2], "float32")
    a[0, 1:], a[0, 2], a[1, 0] = 0, 1e-12, 0
    found = jax.jit(lambda x: product.whole(x, x, (False, True), kernels(True)))(a)
    wide = a.astype(float)
    assert (abs(np.asarray(found) - wide @ wide.T) <= 16 * EPS * (abs(wide) @ abs(wide).T)).all()


def test_inf_and_nan_reach_what_they_do_natively(sizes):
    a, b = random(sizes[:2], "float32"), random(sizes[1:], "float32")
    a[3, 5], b[7, 9] = np.inf, np.nan
    for kind in (np.isnan, np.isposinf, np.isneginf):
        assert (kind(multiply(a, b)) == kind(multiply(a, b, fused=False))).all()


@pytest.mark.parametrize("lower", [False, True])
def test_one_ranks_part_of_a_triangle(sizes, lower):
    block = sizes[2] // 6
    rows, cols = LocalAxis(30 * block, block, 2, 1), LocalAxis(30 * block, block, 3, 0)
    i, j = (np.asarray(line.indices()) for line in (rows, cols))
    v = random((30 * block, sizes[2]), "complex64")

    def update(a, b):
        c = Buffer.zeros((len(j), len(i)) if lower else (len(i), len(j)), v.dtype)
        window = c[cols.all(), rows.all()].H if lower else c[rows.all(), cols.all()]
        kernels(True).herk(1, Buffer(a)[rows.all(), :], Buffer(b)[cols.all(), :].H, window)
        return c.array.conj().T if lower else c.array

    exact = (v[i].astype("complex128") @ adjoint(v[j])) * (j >= i[:, None])
    assert abs(np.asarray(jax.jit(update)(v[i], v[j])) - exact).max() < 16 * EPS * abs(exact).max()
