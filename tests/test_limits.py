"""Sizes past a library's limits are avoided or refused while planning, with nothing allocated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh
from support import abstract

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._algorithms import grading
from jax_plugins.distlinalg._layout import Grid, Matrix

EIGHT = AbstractMesh((8,), ("x",))


def lowered(f, a, engine="auto"):
    with dl.options(engine=engine):
        return jax.jit(lambda a: f(a)).trace(a).lower(lowering_platforms=("cpu",)).as_text()


def alone(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


@pytest.mark.parametrize(
    ("f", "a", "engine", "message"),
    [
        (dl.qr, alone(2**31, 2), "auto", "2147483648 on one device is past the 32-bit"),
        (dl.lu_factor, alone(2**31, 2), "local", "2147483648 on one device is past the 32-bit"),
        (dl.lu_factor, abstract((2**32, 2), EIGHT, "x"), "xla", "past the 32-bit indices"),
        (dl.svd, alone(23200, 23200), "local", 'LAPACK\'s 32-bit sizes. Use engine="auto"'),
        (dl.polar, alone(21000, 21000, dtype="complex64"), "local", "LAPACK's 32-bit sizes"),
    ],
)
def test_refusals(f, a, engine, message):
    with pytest.raises(ValueError, match=message):
        lowered(f, a, engine)


@pytest.mark.parametrize(
    ("f", "below", "past", "routine"),
    [
        (dl.eigh, 32766, 32767, "lapack_ssyevd"),
        (lambda a: dl.polar(a)[0], 23100, 23200, "lapack_sgesdd"),
        (dl.lu_factor, 12288, 16384, "lapack_sgetrf"),
    ],
)
def test_auto_goes_another_way(f, below, past, routine):
    assert routine in lowered(f, alone(below, below))
    assert routine not in lowered(f, alone(past, past))


def test_a_tall_matrix_may_be_longer_than_any_index():
    a = abstract((2**32, 4), EIGHT, "x", dtype="float32")
    assert "tensor<536870912x4xf32>" in lowered(dl.qr, a)


def test_a_large_dense_matrix_is_sorted_by_size():
    n, grid = 6000, Grid((), 1, 1)
    sizes = np.where(np.arange(n) < n // 2, 1e-6, 1).astype("float32")
    rows, cols = jax.jit(lambda x: grading.descending(Matrix.whole(jnp.outer(x, x > 0), grid)))(
        sizes
    )
    assert (rows == np.roll(np.arange(n), n // 2)).all() and (cols == np.arange(n)).all()
