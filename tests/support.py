"""Test matrices, backward errors, and looks inside compiled programs."""

import functools
import math
import os
import re
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

DTYPES = ["float32", "float64", "complex64", "complex128"]


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def random(shape, dtype="float64", seed=0):
    generator = np.random.default_rng([seed, *shape])
    x = generator.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * generator.standard_normal(shape)
    return x.astype(dtype)


def hermitian(shape, dtype="float64", seed=0):
    x = random(shape, dtype, seed)
    return (x + adjoint(x)) / 2


def positive(n, dtype="float64", batch=(), condition=100.0, seed=0):
    """Hermitian, with eigenvalues from 1 down to 1 / condition."""
    q = np.linalg.qr(random((*batch, n, n), np.result_type(dtype, "float64"), seed))[0]
    a = (q * np.geomspace(1, 1 / condition, n)) @ adjoint(q)
    return ((a + adjoint(a)) / 2).astype(dtype)


def minij(n):
    """min(i, j): its Cholesky factor is a triangle of ones, and M x = 1 gives x = e1."""
    return np.minimum.outer(np.arange(1.0, n + 1), np.arange(1.0, n + 1))


def norm(a):
    a = np.asarray(a)
    return np.linalg.norm(a.astype(np.result_type(a, "float64")), 1, axis=(-2, -1))


def assert_small(residual, scale, dtype, limit=30):
    """LAPACK's test: |residual| / (n scale eps) is below 30, for each matrix of a batch."""
    ratio = norm(residual) / (max(residual.shape[-2:]) * scale * np.finfo(dtype).eps)
    assert np.all(ratio < limit), ratio


def assert_solves(a, x, b):
    assert x.dtype == b.dtype
    x, b = (x[:, None], b[:, None]) if x.ndim == 1 else (x, b)
    assert_small(a.astype("complex128") @ x - b, norm(a) * norm(x), x.dtype)


def assert_factors(a, lower):
    assert lower.dtype == a.dtype and lower.shape == a.shape
    assert not np.triu(lower, 1).any()
    assert (np.diagonal(lower, 0, -2, -1).real > 0).all()
    assert_small(lower.astype("complex128") @ adjoint(lower) - a, norm(a), a.dtype)


def assert_close(actual, expected, tolerance=1e-9):
    """Leaf by leaf, relative to the largest entry."""
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(x) == np.shape(y)
        size = np.abs(y).max(initial=0)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * size, equal_nan=False)


def cpu_mesh(shape, names="xyz", explicit="", order=None):
    devices = np.array(jax.devices("cpu"))
    devices = devices[: math.prod(shape)] if order is None else devices[order]
    names = tuple(names[: len(shape)])
    types = tuple(AxisType.Explicit if name in explicit else AxisType.Auto for name in names)
    return Mesh(devices.reshape(shape), names, axis_types=types)


def abstract(shape, mesh, *spec, dtype="float64"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*spec)))


class Program:
    """A function compiled as a user would compile it."""

    def __init__(self, f, *args, **keywords):
        self.compiled = (
            jax.jit(f, **keywords).lower(*args).compile({"xla_backend_optimization_level": 1})
        )
        self.text = self.compiled.as_text()

    @property
    def collectives(self):
        pattern = r" ((?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?)\("
        return re.findall(pattern, self.text)

    @property
    def largest_array(self):
        """In entries, over every value of the program on one device, fused ones included."""
        shapes = re.findall(r"\b(?:[fcsu]\d+|pred)\[([\d,]+)\]", self.text)
        return max(math.prod(map(int, shape.split(","))) for shape in shapes)

    @property
    def bytes_per_device(self):
        m = self.compiled.memory_analysis()
        held = m.argument_size_in_bytes + m.output_size_in_bytes + m.temp_size_in_bytes
        return held - m.alias_size_in_bytes


def python(*arguments, timeout=240, **environment):
    """Runs a fresh interpreter on the CPU."""
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    return subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env=env | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def command(*arguments, **keywords):
    return python("-m", "jax_plugins.distlinalg", *arguments, **keywords)


def unitary(m, n, dtype, seed=0):
    return np.linalg.qr(random((m, n), np.result_type(dtype, "float64"), seed))[0]


def hard_matrices(m, n, dtype, *, symmetric=False):
    """A stack of matrices with the spectra and scales that break iterations."""
    k, limits = min(m, n), np.finfo(dtype)
    u = unitary(m, k, dtype)
    v = u if symmetric else unitary(n, k, dtype, seed=1)
    signs = np.where(np.arange(k) % 3, 1, -1)
    spectra = [
        np.linspace(1, 2, k),
        np.geomspace(1, float(limits.eps) / 10, k),  # graded
        1 + float(limits.eps) * 3 * np.arange(k),  # clustered
        np.repeat([1, 1e-3, 0], k)[::3],  # repeated, and rank-deficient
        np.arange(k) == 0,
    ]
    stack = [(u * (signs * s)) @ adjoint(v) for s in spectra]
    rows, cols = np.geomspace(1e-8, 1, m)[:, None], np.geomspace(1e-8, 1, n)
    stack += [
        stack[0] * (float(limits.max) / 1e4),
        stack[0] * float(limits.tiny / limits.eps) * 1e3,
    ]
    stack += [rows * stack[0] * cols, np.eye(m, n), np.ones((m, n)), np.zeros((m, n))]
    # The first columns are dependent, and the later ones are not.
    stack += [
        stack[0][:, np.maximum(np.arange(n), n // 2)]
        if not symmetric
        else np.ones((n, n)) - np.eye(n)
    ]
    # Wilkinson's matrix: its eigenvalues come in very close pairs.
    stack += [np.eye(m, n) * abs(np.arange(n) - n // 2) + np.eye(m, n, 1) + np.eye(m, n, -1)]
    stack = np.stack(stack)
    return (stack / 2 + adjoint(stack) / 2 if symmetric else stack).astype(dtype)


def assert_product(a, *factors):
    """a is the product of the factors, to LAPACK's standard."""
    product = functools.reduce(np.matmul, [x.astype("complex128") for x in factors])
    assert_small(product - a, norm(a) + np.finfo(a.dtype).tiny / np.finfo(a.dtype).eps, a.dtype)


def assert_orthonormal(q):
    """Its columns, or its rows if there are fewer of them."""
    q = q if q.shape[-2] >= q.shape[-1] else adjoint(q)
    gram = adjoint(q).astype("complex128") @ q
    assert_small(gram - np.eye(q.shape[-1]), q.shape[-2] / q.shape[-1], q.dtype)


def diagonal_matrix(v):
    return v[..., None] * np.eye(v.shape[-1])
