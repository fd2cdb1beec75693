"""Stock JAX calls, routed to the engines."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sl
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import Program, abstract, cpu_mesh, python, with_extras

from jax_plugins import distlinalg as dl
from jax_plugins.distlinalg._api.arguments import DTYPES
from jax_plugins.distlinalg._api.explain import plans
from jax_plugins.distlinalg._conformance.checks import assert_close
from jax_plugins.distlinalg._conformance.matrices import positive, random


def pick(generator, *choices):
    return choices[generator.integers(len(choices))]


def flag(generator):
    return pick(generator, False, True)


def square(generator, dtype, batch):
    """Well conditioned, as are its triangles and its Hermitian part."""
    n = pick(generator, 4, 8, 12) if batch else int(generator.integers(3, 14))
    return random((*batch, n, n), dtype) / n + 2 * np.eye(n, dtype=dtype)


def oblong(generator, dtype, batch):
    return random((*batch, *pick(generator, (12, 5), (4, 10), (8, 8), (64, 4))), dtype)


def system(generator, dtype, batch):
    a = square(generator, dtype, batch)
    return a, random((*batch, a.shape[-1], pick(generator, 1, 4, a.shape[-1])), dtype)


def triangular(g, dtype, batch):
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    flags, (a, b) = {name: flag(g) for name in names}, system(g, dtype, batch)
    b = b if flags["left_side"] else b.swapaxes(-1, -2)
    return lambda a, b: lax.linalg.triangular_solve(a, b, **flags), a, b


def eigh(g, dtype, batch):
    keywords = {"UPLO": pick(g, "L", "U"), "symmetrize_input": flag(g)}

    def f(a):  # Eigenvectors have no agreed sign.
        w, v = jnp.linalg.eigh(a, **keywords)
        return w, abs(v) ** 2

    a = square(g, dtype, batch)
    return f, a + np.diag(np.arange(a.shape[-1])).astype(dtype)


def svd(g, dtype, batch):
    def f(a):
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return s, u @ vh

    return f, oblong(g, dtype, batch)


def calling(f, make, **choices):
    def case(g, dtype, batch):
        keywords = {name: pick(g, *values) for name, values in choices.items()}
        arrays = make(g, dtype, batch)
        return lambda *xs: f(*xs, **keywords), *(arrays if isinstance(arrays, tuple) else [arrays])

    return case


BOTH = False, True
CASES = {
    "cholesky": calling(jnp.linalg.cholesky, square, upper=BOTH, symmetrize_input=BOTH),
    "cho_solve": calling(
        lambda a, b, lower: sl.cho_solve(sl.cho_factor(a, lower), b), system, lower=BOTH
    ),
    "triangular_solve": triangular,
    "solve": calling(sl.solve, system, assume_a=("gen", "pos")),
    "inv": calling(lambda a: (jnp.linalg.inv(a), jnp.linalg.slogdet(a)), square),
    "lu": calling(sl.lu_factor, oblong),
    "qr": calling(jnp.linalg.qr, oblong, mode=("reduced", "r", "complete")),
    "eigh": eigh,
    "svd": svd,
}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.extra)])
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_agree_with_stock(name, seed):
    g = np.random.default_rng([seed, *name.encode()])
    dtype, batch = DTYPES[(seed * 3 + len(name)) % 4], pick(g, (), (), (3,))
    f, *arrays = CASES[name](g, dtype, batch)
    mesh = cpu_mesh(pick(g, (2, 2), (4,), (1, 2)))

    def job(*arrays):
        def loss(*arrays):
            results = f(*arrays)
            floats = [x for x in jax.tree.leaves(results) if x.dtype.kind in "fc"]
            return sum((x * random(x.shape, x.dtype)).real.sum() for x in floats), results

        return jax.grad(loss, range(len(arrays)), has_aux=True)(*arrays)

    with dl.options(min_size=1):
        sharded = [dl.shard(x, mesh) for x in arrays]
        program = Program(job, *sharded)
    assert "distlinalg" in program.text
    assert_close(program.compiled(*sharded), jax.jit(job)(*arrays), 3000 * np.finfo(dtype).eps)


def test_jax_conventions_are_kept():
    a, mesh = positive(12), cpu_mesh((2, 2))
    masked, singular = a.copy(), np.triu(a)
    masked[5, 5], singular[4, 4] = np.inf, 0

    def job(a, masked, singular):
        factor = sl.cholesky(masked, lower=True)
        solutions = (
            sl.cho_solve((factor, True), np.ones(12)),
            sl.solve_triangular(singular, a[0])[5:],
        )
        return solutions, jnp.isnan(jnp.linalg.cholesky(-a)), jnp.linalg.qr(a, "raw")

    with dl.options(min_size=1):
        ours = jax.jit(job)(*(dl.shard(x, mesh) for x in (a, masked, singular)))
    for x, y in zip(*map(jax.tree.leaves, (ours, jax.jit(job)(a, masked, singular))), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-12, equal_nan=False)


def changed(a, index, value):
    a = a.copy()
    a[index] = value
    return a


@pytest.mark.parametrize("engine", ["auto", "xla"])  # Under "auto", the stack is exchanged.
@pytest.mark.parametrize("dtype", with_extras(["float64", "complex64"], "complex64"))
def test_bad_matrices_give_stock_values_and_spare_their_batch(dtype, engine):
    a, b, mesh = positive(8, dtype), random((8, 8), dtype), cpu_mesh((2,))
    batch = np.stack(
        [
            *(a, -a, 0 * a, np.triu(b), np.eye(8, dtype=dtype)[::-1]),
            *(changed(b, np.s_[:, 4], 0), changed(a, (4, 4), 0)),
            *(changed(a, (5, 5), x) for x in (np.inf, -np.inf, np.nan)),
            changed(a, ([0, 6], [0, 6]), np.inf),
            *(changed(a, index, x) for index in ((2, 7), (7, 2)) for x in (np.nan, np.inf)),
        ]
    )

    def job(a):
        factors = lax.linalg.cholesky(a, symmetrize_input=False)
        solved = sl.solve_triangular(a, b[None], lower=True), jnp.linalg.solve(a, b[0])
        return factors, solved, jnp.linalg.slogdet(a).logabsdet

    with dl.options(min_size=8, block_size=2, engine=engine):
        x = dl.shard(batch, mesh, P(None, "x"))
        assert "not routed" not in plans(job, x)
        ours = jax.jit(job)(x)
    for x, y in zip(*map(jax.tree.leaves, (ours, jax.jit(job)(batch))), strict=True):
        for found, stock in zip(np.asarray(x), np.asarray(y), strict=True):
            finite = np.isfinite(stock)
            if finite.all() or (np.isfinite(found) & (found != 0)).any():  # else: failed as a whole
                np.testing.assert_array_equal(np.isfinite(found), finite)
                assert_close(found[finite], stock[finite], 3000 * np.finfo(dtype).eps)


def test_nan_survives_a_maximum_of_a_routed_result():
    def job(a):
        factor = jnp.linalg.cholesky(-a)
        carried = jax.lax.scan(lambda x, _: (jnp.linalg.cholesky(x), x.min()), -a, length=2)[1]
        others = (
            jax.ops.segment_max(factor, np.arange(16) % 2, 2),
            jax.lax.reduce(factor, -np.inf, lambda x, y: jnp.maximum(x, y), (0, 1)),
            jax.lax.complex(jnp.nan_to_num(factor), a).max(1),
        )
        return *(jnp.linalg.cond(a, p) for p in (1, np.inf)), abs(factor).max(0), carried, *others

    a = np.diag(np.arange(16.0))
    with dl.options(min_size=8):
        sharded = dl.shard(a, cpu_mesh((2, 2)))
        assert plans(job, sharded).count("potrf") == 2
        found = jax.jit(job)(sharded)
        assert jnp.linalg.cond(sharded, 1) == np.inf
    for ours, stock in zip(found, jax.jit(job)(a), strict=True):
        np.testing.assert_array_equal(ours, stock)


def test_a_callers_own_pivots():
    lu, b = square(np.random.default_rng(1), "float64", (1,))[0][:4, :4], random((4, 4))

    @jax.jit
    def job(lu, pivots, b):
        x, pull = jax.vjp(lambda b: sl.lu_solve((lu, pivots), b), b)
        return x, pull(b)[0]

    with dl.options(min_size=4):
        sharded = dl.shard(lu, cpu_mesh((2,)))
        assert "permute(" in plans(job, sharded, np.arange(4, dtype="int32"), b)
        for pivots in np.array([[3, 0, 1, 0], [2, 2, 3, 3]], "int32"):
            assert_close(job(sharded, pivots, b), job(lu, pivots, b))
        pivots = np.array([4, 4, 3, 9], "int32")  # out of range
        (x, slope), stock = job(sharded, pivots, b), job(lu, pivots, b)
    assert_close(x, stock[0])
    assert np.isnan(slope).all() or np.allclose(slope, stock[1])


@pytest.mark.parametrize(("shape", "spec"), [((2, 4), ("x", "y")), ((8,), ("x",))])
def test_stock_solve_takes_4_shards(shape, spec):
    mesh = cpu_mesh(shape)
    program = Program(
        jnp.linalg.solve, abstract((4096, 4096), mesh, *spec), abstract((4096,), mesh)
    )
    assert program.bytes_per_device <= 4 * 4096 * 4096


GRADIENTS = {
    "cholesky": jnp.linalg.cholesky,
    "inv": jnp.linalg.inv,
    "slogdet": lambda a: jnp.linalg.slogdet(a)[1],
    "eigh": lambda a: jnp.linalg.eigh(a)[1],
}


@pytest.mark.parametrize("name", GRADIENTS)
@pytest.mark.slow
def test_stock_gradients_have_no_whole_matrix(name):
    a = abstract((512, 512), cpu_mesh((8,)), "x")
    with dl.options(min_size=512):
        program = Program(
            jax.grad(lambda a: (GRADIENTS[name](a) ** 2).sum()), a, out_shardings=a.sharding
        )
    assert program.largest_array <= 512 * 512 / 4


def test_a_mesh_that_only_jit_knows_of():
    sharding = NamedSharding(cpu_mesh((2, 2)), P("x", "y"))
    with dl.options(min_size=1):
        program = Program(jnp.linalg.cholesky, positive(16), in_shardings=sharding)
    assert "distlinalg" in program.text
    assert_close(program.compiled(positive(16)), np.linalg.cholesky(positive(16)))


OTHER_PROGRAMS = """
import hashlib, sys, jax, jax.numpy as jnp, numpy as np
from jax.sharding import *
if sys.argv[1] == "absent":
    import jax_plugins.distlinalg
    jax_plugins.distlinalg.initialize = lambda: None
def show(shape, spec, types=(AxisType.Auto,), devices=8, wrap=lambda f, mesh: f):
    mesh = Mesh(jax.devices()[:devices], "x", axis_types=types)
    a = jax.ShapeDtypeStruct(shape, "float32", sharding=NamedSharding(mesh, PartitionSpec(*spec)))
    parts = jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.eigvalsh, lambda a: jnp.linalg.qr(a)[0]
    job = jax.grad(lambda a: sum(f(a).sum() for f in parts))
    with jax.set_mesh(mesh):
        text = jax.jit(wrap(job, mesh)).lower(a).as_text()
    print(hashlib.sha256(text.encode()).hexdigest())
show((4088, 4088), "x")
show((4096, 4096), "x", devices=1)
show((8, 4096, 4096), "x")
show((4096, 4096), "", (AxisType.Explicit,))
spec = PartitionSpec("x")
show((8 * 4096, 4096), "x", wrap=lambda f, mesh: jax.shard_map(f, in_specs=spec, out_specs=spec))
show((4096, 4096), "x")
"""


def test_other_programs_are_untouched():
    def hashes(mode, **environment):
        done = python("-c", OTHER_PROGRAMS, mode, JAX_NUM_CPU_DEVICES="8", **environment)
        assert done.returncode == 0 and done.stderr == "", done.stderr
        return done.stdout.split()

    absent, on = hashes("absent"), hashes("present")
    assert on[:-1] == absent[:-1] and on[-1] != absent[-1]
    off = "--xla_backend_extra_options=xla_distlinalg_intercept=off"
    assert hashes("present", XLA_FLAGS=off) == absent


@pytest.mark.parametrize(
    "damage",
    [
        "import jax._src.lax.linalg as m; del m.geqrf_p",  # seen as the hook goes in
        "import jax_plugins.distlinalg._intercept.routes as m; m._KNOWN.remove('lower')",  # later
    ],
)
def test_a_hook_that_does_not_fit_warns_once_and_stays_off(damage):
    code = f"""
import warnings, jax, numpy as np
warnings.simplefilter("always")
{damage}
from jax_plugins import distlinalg as dl
a = dl.shard(4 * np.eye(8, dtype="float32"), dl.make_mesh())
with dl.options(min_size=1):
    for f in (jax.numpy.linalg.eigvalsh, jax.numpy.linalg.inv, dl.cholesky):
        print("distlinalg" in jax.jit(f).lower(a).as_text(), f(a).max())
"""
    done = python("-c", code, JAX_NUM_CPU_DEVICES="2")
    assert done.stdout.split() == ["False", "4.0", "False", "0.25", "True", "2.0"], done.stderr
    assert done.stderr.count("cannot route stock JAX calls") == 1


def test_the_way_in_from_an_explicit_mesh():
    mesh = cpu_mesh((2, 2), explicit="xy")
    a = dl.shard(positive(16), mesh)
    with jax.set_mesh(mesh), dl.options(min_size=1):
        program = Program(jax.sharding.auto_axes(jnp.linalg.cholesky, out_sharding=P("x", "y")), a)
        assert "distlinalg" in program.text
        assert_close(program.compiled(a), np.linalg.cholesky(positive(16)))


@pytest.mark.parametrize(
    ("f", "count", "name"),
    [(sl.expm, 1, "expm("), (sl.sqrtm, 1, "sqrtm("), (sl.solve_sylvester, 3, "equation(")],
)
def test_stock_loops_are_replaced_as_a_whole(f, count, name):
    a = abstract((8, 8), cpu_mesh((2,)), "x")
    with dl.options(min_size=8):
        assert name in plans(lambda a: f(*[a] * count), a)


def test_so_is_one_that_is_called_eagerly():
    w = np.linspace(-1e9, 0, 8)  # JAX's own runs out of squarings.
    with dl.options(min_size=8):
        assert_close(sl.expm(dl.shard(np.diag(w), cpu_mesh((2,)))), np.diag(np.exp(w)))
