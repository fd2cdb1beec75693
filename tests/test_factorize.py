"""Kept factors: their memory and messages, JAX's transformations, meshes, and bad input."""

import doctest
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api import factorization, saving
from jax_plugins.distlinalg._api.arguments import DTYPES
from jax_plugins.distlinalg._conformance.cases.factorize import lapack_rcond, matrix
from jax_plugins.distlinalg._conformance.checks import assert_close, assert_solves
from jax_plugins.distlinalg._conformance.matrices import adjoint, random

KINDS = with_extras(["gen", "pos"], "pos")


def extra(*row):
    return pytest.param(*row, marks=pytest.mark.extra)


def kept(n, mesh, assume_a):
    """The type of the factors of a matrix that is built inside jit, and that program."""

    def job(x):
        a = jnp.exp(-abs(x[:, None] - x))
        a = jax.lax.with_sharding_constraint(a, NamedSharding(mesh, P(*mesh.axis_names)))
        return dl.factorize(a, assume_a=assume_a)

    program = Program(job, abstract((n,), mesh))
    return program.compiled.out_info, program


def largest_message(program):
    pattern = r"= (.*?) (?:all-\w+|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\("
    shapes = re.findall(r"\[([\d,]+)\]", " ".join(re.findall(pattern, program.text)))
    return max(np.prod(list(map(int, shape.split(",")))) for shape in shapes)


@pytest.mark.parametrize(
    ("shape", "assume_a", "n"),
    [
        ((2, 4), "gen", 10007),
        ((1,), "pos", 4099),
        extra((2, 4), "pos", 10007),
        extra((2, 3), "gen", 1009),
        extra((8,), "pos", 4096),
    ],
)
def test_factoring_and_solving_fit_in_a_shard_and_a_half(shape, assume_a, n):
    mesh = cpu_mesh(shape)
    shard = 8 * n * n / mesh.size
    factors, first = kept(n, mesh, assume_a)
    assert first.compiled.memory_analysis().output_size_in_bytes <= 1.05 * shard
    assert first.bytes_per_device <= 1.3 * shard
    again = Program(lambda f, b: f.solve(f.solve(b), trans=2), factors, abstract((n,), mesh))
    assert again.bytes_per_device <= 1.1 * shard
    if mesh.size > 1:
        assert set(again.collectives) == {"all-reduce"} and largest_message(again) <= 256


@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_padding_is_bounded_at_every_order(assume_a):
    for shape in ((2, 4), (8,), (2, 3)):
        mesh = cpu_mesh(shape)
        for n in (37, 41, 67, 97, 131, 257, 1031):
            f = jax.eval_shape(lambda a: dl.factorize(a, assume_a=assume_a), abstract((n, n), mesh))
            assert f._kept.tiles.size <= 1.25 * n * n


def test_a_long_stack_of_tiles_stays_where_it_is():
    mesh, n = cpu_mesh((2,)), 263
    first = Program(lambda a: dl.factorize(a, assume_a="pos"), abstract((5, n, n), mesh))
    arguments = lambda f, b: f.solve(b), first.compiled.out_info, abstract((n,), mesh)
    assert set(Program(*arguments).collectives) == {"all-reduce"}
    assert "the factors are kept in tiles" in dl.explain(*arguments)


def test_a_wide_solve_moves_only_b_and_panels():
    mesh, n, k = cpu_mesh((2, 2)), 4099, 260
    factors = jax.eval_shape(lambda a: dl.factorize(a, assume_a="pos"), abstract((n, n), mesh))
    factors = jax.tree.map(
        lambda x: abstract(x.shape, mesh, *[("x", "y")] * (x.ndim == 2), dtype=x.dtype), factors
    )
    program = Program(lambda f, b: f.solve(b), factors, abstract((n, k), mesh, None, "y"))
    assert largest_message(program) <= n * k
    assert program.bytes_per_device <= 1.5 * 8 * n * n / mesh.size


@pytest.mark.extra
def test_a_gradient_keeps_no_second_matrix_and_moves_none():
    mesh, n = cpu_mesh((2, 2)), 2048
    a, b = abstract((n, n), mesh, "x", "y"), abstract((n,), mesh)
    forward = Program(lambda a, b: jax.vjp(lambda a: dl.factorize(a).solve(b), a)[1], a, b)
    assert forward.compiled.memory_analysis().output_size_in_bytes <= 1.05 * 8 * n * n / 4
    backward = Program(lambda pull, g: pull(g), forward.compiled.out_info, b)
    assert largest_message(backward) <= n


@pytest.mark.parametrize("dtype", with_extras(DTYPES, "float64", "complex64"))
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_rcond_is_lapacks(assume_a, dtype):
    """Some of these take more steps than others, and some estimates are not the true value."""
    limits = np.finfo(dtype)
    a = matrix(assume_a, 12, dtype, (64,))
    expected = np.array([lapack_rcond(x, assume_a) for x in a])
    assert (expected * np.linalg.cond(a, 1).real > 1.01).any()
    a[0] *= float(limits.max) / 1e3
    a[1] *= float(limits.tiny / limits.eps)
    rcond = jax.jit(lambda a: dl.factorize(a, assume_a=assume_a).rcond())(a)
    assert rcond.dtype == limits.dtype
    np.testing.assert_allclose(rcond, expected, rtol=1e4 * limits.eps)


def test_rcond_is_lapacks_with_ties_and_zeros():
    a = np.eye(8) + np.triu(random((64, 8, 8)).round(), 1)  # Every step is exact.
    assert_close(dl.factorize(a).rcond(), np.array([lapack_rcond(x, "gen") for x in a]))


def test_rcond_beyond_the_range():
    a = np.stack([np.diag([1, 1, 1e-30]), np.eye(3) + 1e30 * np.eye(3, k=1), 3e38 * np.tri(3)])
    rcond = dl.factorize(a.astype("float32")).rcond()
    np.testing.assert_allclose(rcond, [1e-30, 0, np.nan], rtol=1e-6)


def everything(a, b, assume_a=None):
    if assume_a is None:
        x, inverse = jnp.linalg.solve(a.mT.conj(), b), jnp.linalg.inv(a)
        sign, logdet = jnp.linalg.slogdet(a)
    else:
        f = dl.factorize(a, assume_a=assume_a)
        x, inverse, (sign, logdet) = f.solve(b, trans=2), f.inv(), f.slogdet()
    return ((x**2).sum() + (inverse**2).sum() + (sign * logdet).sum()).real


@pytest.mark.parametrize(
    ("outer", "inner", "shape"),
    [
        (jax.jacfwd, jax.grad, (1,)),
        extra(jax.jacrev, jax.jacfwd, (1,)),
        extra(jax.jacfwd, jax.jacfwd, (1,)),
        extra(jax.jacrev, jax.grad, (2, 2)),
    ],
)
@pytest.mark.parametrize("assume_a", KINDS)
def test_second_derivatives(assume_a, outer, inner, shape):
    a, b = matrix(assume_a, 5, "complex128"), random((5,), "complex128")
    steps = matrix(assume_a, 5, "complex128", (2,))

    def hessian(a, *kind):
        def along(t, a):
            return everything(a + t[0] * steps[0] + t[1] * steps[1], b * (1 + t[0]), *kind)

        return jax.jit(outer(inner(along)))(np.zeros(2), a)

    assert_close(hessian(dl.shard(a, cpu_mesh(shape)), assume_a), hessian(a))


def test_the_derivative_of_rcond_is_that_of_the_estimate():
    a = random((5, 5))
    assert_close(lapack_rcond(a, "gen"), 1 / np.linalg.cond(a, 1))
    ours = jax.jit(jax.grad(lambda a: dl.factorize(a).rcond()))(a)
    assert_close(ours, jax.jit(jax.grad(lambda a: 1 / jnp.linalg.cond(a, 1)))(a))


def test_a_failure_spoils_the_inverse_and_the_derivatives():
    def job(a):
        gradient = jax.grad(lambda a, b: dl.factorize(a, assume_a="pos").solve(b).sum(), (0, 1))
        return dl.factorize(a, assume_a="pos").inv(), gradient(a, np.ones(2))

    assert all(np.isnan(x).all() for x in jax.tree.leaves(jax.jit(job)(np.diag([1.0, -1]))))


def test_a_loop_of_solves_and_its_gradient():
    a, b = random((7, 7)), random((7,))

    def steps(solve, b):
        return jax.lax.scan(lambda x, _: (solve(x), None), b, length=3)[0].sum()

    ours = jax.grad(lambda a, b: steps(dl.factorize(a).solve, b), (0, 1))
    stock = jax.grad(lambda a, b: steps(lambda x: jnp.linalg.solve(a, x), b), (0, 1))
    assert_close(jax.jit(ours)(dl.shard(a, cpu_mesh((2,))), b), jax.jit(stock)(a, b))


@pytest.mark.parametrize(
    ("shape", "explicit", "spec", "batch"),
    [
        ((2, 2), "xy", P("x", None, "y"), (2,)),
        extra((2, 3), "xy", P("y", "x"), ()),
        extra((2, 3), "y", P("x", "y"), ()),
        extra((2, 3), "", P(None, ("x", "y")), ()),
        extra((2, 2, 2), "y", P("x", ("y", "z")), ()),
        extra((2, 2), "", P(), (3,)),
        extra((2, 2), "xy", P("x"), (4,)),
    ],
)
def test_meshes(shape, explicit, spec, batch):
    mesh = cpu_mesh(shape, explicit=explicit)
    a, b = matrix("pos", 12, batch=batch), random((12, 18))
    given = dl.shard(a, mesh, spec), dl.shard(b, mesh, P("y", "x"))
    factors = dl.factorize(given[0], assume_a="pos")
    x, inverse, rcond = jax.jit(lambda f, b: (f.solve(b), f.inv(), f.rcond()))(factors, given[1])
    assert_close((x, inverse), (np.linalg.solve(a, b), np.linalg.inv(a)))
    assert_close(rcond.ravel(), np.array([lapack_rcond(y, "pos") for y in a.reshape(-1, 12, 12)]))
    assert jax.typeof(inverse) == jax.typeof(given[0])
    assert factors._kept.tiles.addressable_shards[0].data.size * mesh.size <= 2 * a.size


@pytest.mark.extra
def test_a_gradient_with_one_explicit_axis_on_the_batch_and_on_b():
    mesh, a, b = cpu_mesh((2,), explicit="x"), random((2, 5, 5)), random((5, 4))
    ours = jax.grad(lambda a, b: everything(a, b, "gen"), (0, 1))
    given = dl.shard(a, mesh, P("x")), dl.shard(b, mesh, P(None, "x"))
    assert_close(jax.jit(ours)(*given), jax.jit(jax.grad(everything, (0, 1)))(a, b))


@pytest.mark.parametrize(
    ("explicit", "spec", "keywords"),
    [
        ("xy", P("x"), {}),
        extra("xy", P("x", None, "y"), {}),
        extra("", P("x"), {"spmd_axis_name": "x"}),
        extra("", P("x"), {}),
    ],
)
def test_vmap(explicit, spec, keywords):
    mesh, a, b = cpu_mesh((2, 2), explicit=explicit), random((4, 6, 6)), random((4, 6))
    factors = jax.vmap(dl.factorize, **keywords)(dl.shard(a, mesh, spec))
    each = jax.vmap(lambda f, b: f.solve(b), **keywords)(factors, dl.shard(b, mesh, P("x")))
    assert_close(each, np.linalg.solve(a, b[..., None])[..., 0])
    assert_close(factors.solve(b[0]), np.linalg.solve(a, b[0]))


def test_a_batch_of_right_hand_sides_shares_the_factors():
    mesh, a, b = cpu_mesh((2,)), random((7, 7)), random((4, 7))
    factors = dl.factorize(dl.shard(a, mesh))
    assert_close(jax.vmap(factors.solve)(dl.shard(b, mesh, P("x"))), np.linalg.solve(a, b.T).T)
    with dl.options(engine="local", block_size=3):
        assert_close(jax.jit(factors.solve)(b[0]), np.linalg.solve(a, b[0]))


@pytest.mark.parametrize("manual", with_extras(["xy", "x"], "x"))
def test_inside_shard_map(manual):
    mesh, a = cpu_mesh((2, 2)), random((2, 6, 6))
    job = lambda a: dl.factorize(a).solve(np.ones(6))
    mapped = jax.shard_map(job, mesh=mesh, in_specs=P("x"), out_specs=P("x"), axis_names={*manual})
    assert_close(jax.jit(mapped)(dl.shard(a, mesh, P("x"))), np.linalg.solve(a, np.ones(6)))


@pytest.mark.parametrize("shape", with_extras([(0, 0), (0, 3, 3), (1, 1)], (0, 3, 3), (1, 1)))
def test_empty_and_tiny(shape):
    def job(a):
        f = dl.factorize(a)
        return f.solve(np.ones(shape[-1])), f.inv(), *f.slogdet(), f.rcond(), f.info

    a, one = np.ones(shape), np.ones(shape[:-2])
    found = jax.jit(job)(dl.shard(a, cpu_mesh((2, 2))))
    assert_close(found, (np.ones(shape[:-1]), a, one, 0 * one, one, 0 * one))


@pytest.mark.parametrize("batch", with_extras([(), (4,)], (4,)))
@pytest.mark.parametrize("assume_a", KINDS)
def test_whole_factors_as_one_tile(assume_a, batch):
    a, b = matrix(assume_a, 263, "complex128", batch), random((263, 270), "complex128")
    f = dl.factorize(dl.shard(a, cpu_mesh((2,))) if batch else a, assume_a=assume_a)
    x, y, rcond = jax.jit(lambda f: (f.solve(b[:, 0]), f.solve(b, trans=2), f.rcond()))(f)
    assert_close((x, y), (np.linalg.solve(a, b[:, 0]), np.linalg.solve(adjoint(a), b)))
    assert_close(rcond.ravel()[0], lapack_rcond(a.reshape(-1, 263, 263)[0], assume_a))


def test_promotion():
    a, b = np.array([[2, 1], [0, 4]]), random((2,), "complex128")
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        x = dl.factorize(a.astype("int32")).solve(b, trans=2)
    assert_solves(adjoint(a), np.asarray(x), b)


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"shape \(\.\.\., n, n\)"):
        dl.factorize(np.ones((2, 3)))
    with pytest.raises(ValueError, match="assume_a='sym'"):
        dl.factorize(np.eye(2), assume_a="sym")
    factors = dl.factorize(np.eye(2))
    assert repr(factors) == "Factorization(float64[2, 2], assume_a='gen')"
    with pytest.raises(ValueError, match="trans='T'"):
        factors.solve(np.ones(2), trans="T")
    with pytest.raises(ValueError, match=r"needs b of shape \(2,\)"):
        factors.solve(np.ones(3))
    with pytest.raises(ValueError, match="have changed shape"):
        jax.tree.map(lambda x: x[..., None], factors).inv()


def test_another_mesh_is_refused():
    mesh, b = cpu_mesh((2,)), np.ones(7)
    factors = dl.factorize(dl.shard(random((7, 7)), mesh))
    others = cpu_mesh((4,)), cpu_mesh((2,), order=[1, 0]), cpu_mesh((2,), explicit="x")
    for other in (*(dl.shard(b, x) for x in others), jax.device_put(b, jax.devices("cpu")[0])):
        with pytest.raises(ValueError, match="another mesh"):
            factors.solve(other)
    with pytest.raises(ValueError, match="another mesh"):
        jax.jit(lambda f, b: f.solve(b))(factors, dl.shard(b, cpu_mesh((1, 2))))
    with pytest.raises(ValueError, match="another mesh"):
        jax.device_put(factors, NamedSharding(others[0], P())).slogdet()


@pytest.mark.extra
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_a_program_on_one_device_has_the_same_tiles_and_tangents(assume_a):
    """jit makes such a program if it only closes over the sharded arrays."""
    mesh, a, da = cpu_mesh((2, 2)), matrix(assume_a, 11), random((11, 11))
    given = dl.shard(a, mesh)

    def tiles(t, a):
        return jax.jvp(lambda a: dl.factorize(a, assume_a=assume_a), [a * t], [a * 0 + da])

    with dl.options(block_size=3):
        alone, shared = jax.jit(lambda t: tiles(t, given))(1.0), jax.jit(tiles)(1.0, given)
    assert len(alone[0]._kept.tiles.devices()) == 1
    assert_close(alone[1]._kept.tiles, shared[1]._kept.tiles)
    for factors in (jax.device_put(alone[0], NamedSharding(mesh, P())), jax.device_get(shared[0])):
        assert_close(factors.inv(), np.linalg.inv(a))


@pytest.mark.extra
@pytest.mark.parametrize("module", [factorization, saving])
def test_docstring_examples(module):
    names = {"dl": dl, "jax": jax, "jnp": jnp, "np": np}
    failed, attempted = doctest.testmod(module, extraglobs=names)
    assert attempted and not failed
