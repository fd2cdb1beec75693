import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._algorithms import product
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import random
from jax_plugins.distlinalg._kernels import NativeKernels
from jax_plugins.distlinalg._layout import Grid, Matrix


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((37, 29), (29, 41)),
        ((40,), (40, 24)),
        ((24, 40), (40,)),
        ((40,), (40,)),
        ((3, 1, 16, 8), (2, 8, 24)),
        ((3, 24, 16), (16,)),
        ((16, 0), (0, 8)),
    ],
)
def test_values_and_gradients_are_jaxs(left, right):
    a, b = random(left, "complex128"), random(right, "float64")

    def job(matmul, a, b):
        c, pull = jax.vjp(matmul, a, b)
        return c, pull(c)

    found = jax.jit(job, static_argnums=0)(
        dl.matmul, *(dl.shard(x, cpu_mesh((2, 2))) for x in (a, b))
    )
    assert_close(found, job(jax.numpy.matmul, a, b), 1e-13)


@pytest.mark.parametrize("explicit", ["", "xy"])
def test_the_product_is_sharded_like_its_operands(explicit):
    a = dl.shard(random((32, 32)), cpu_mesh((2, 4), explicit=explicit))
    c = dl.matmul(a, a)
    assert c.sharding.spec == P("x", "y")
    assert_close(c, np.asarray(a) @ np.asarray(a), 1e-13)


def test_no_operand_is_gathered_on_a_flat_mesh():
    a = abstract((2048, 2048), cpu_mesh((8,)), "x")
    assert Program(dl.matmul, a, a).largest_array <= 2048**2 // 8


@pytest.mark.parametrize(("left", "right"), [((3, 4), (5, 3)), ((), (3,)), ((2, 3, 3), (4, 3, 3))])
def test_shapes_that_do_not_fit(left, right):
    with pytest.raises(ValueError, match="matmul"):
        dl.matmul(np.ones(left), np.ones(right))


def test_jaxs_keywords():
    a = np.full((2, 2), 1 + 2.0**-20, "float32")
    c = dl.matmul(a, a, precision="bfloat16", preferred_element_type="float64")
    assert c.dtype == "float64" and c[0, 0] == 2 * (1 + 2.0**-20) ** 2


def product_and_gradients(matmul, a, b):
    c, pull = jax.vjp(lambda a, b: matmul(a.conj().mT, b.mT).mT, a, b)
    return c, pull(c), matmul(a.mT, a)


@pytest.mark.parametrize(
    ("shape", "spec", "left", "right"),
    [
        ((2, 3), ("x", "y"), (37, 50), (41, 37)),
        ((2, 2), ("y", "x"), (3, 263, 270), (3, 281, 263)),
        ((4,), ("x",), (300, 1301), (290, 300)),
    ],
)
def test_transposed_factors_of_uneven_orders(shape, spec, left, right):
    mesh, a, b = cpu_mesh(shape), random(left, "complex128"), random(right, "complex128")
    spec = P(*[None] * (a.ndim - 2), *spec)

    def job(matmul, a, b):
        return product_and_gradients(matmul, *(dl.shard(x, mesh, spec) for x in (a, b)))

    with jax.set_mesh(mesh):
        found = jax.jit(job, static_argnums=0)(dl.matmul, a, b)
    assert_close(found, product_and_gradients(jax.numpy.matmul, a, b), 1e-13)


@pytest.mark.parametrize("explicit", with_extras(["", "xy"], "xy"))
@pytest.mark.parametrize(
    ("job", "shapes"),
    [
        (dl.matmul, [(2048, 2048)] * 2),
        (lambda a, b: dl.matmul(a.T, b.T), [(1024, 4096), (2048, 1024)]),
        (lambda a, b: dl.matmul(a, b.mT).mT, [(8, 1024, 1024)] * 2),
        (
            lambda a, b, g: jax.vjp(lambda *x: dl.matmul(x[0].T, x[1]), a, b)[1](g),
            [(2048, 2048)] * 3,
        ),
    ],
)
def test_a_product_holds_under_a_shard_besides_its_operands_and_results(explicit, job, shapes):
    mesh = cpu_mesh((2, 4), explicit=explicit)
    operands = [abstract(x, mesh, *[None] * (len(x) - 2), "x", "y") for x in shapes]
    sizes = [x.size for x in (*operands, *jax.tree.leaves(jax.eval_shape(job, *operands)))]
    assert Program(job, *operands).bytes_per_device <= sum(sizes) + 0.5 * max(sizes)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("block", [160, 301])
def test_the_gram_matrix_of_a_few_large_tiles(dtype, block):
    a, kernels = random((301, 301), dtype), NativeKernels(1, jax.default_backend() == "gpu")

    def gram(a):
        tiles = Matrix.whole(a, Grid((), 1, 1)).cyclic(block)
        return product.gram(tiles, kernels).replicated().local

    exact = a.astype(complex) @ a.conj().T
    error = np.triu(np.asarray(jax.jit(gram)(a)) - exact)
    assert abs(error).max() < 8 * np.finfo(dtype).eps * abs(exact).max()
