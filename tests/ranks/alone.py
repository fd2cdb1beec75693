"""The last rank explains a program by itself, and then all compile it.

jax-distlinalg launch -n 2 --cpu tests/ranks/alone.py
"""

import jax
import jax.numpy as jnp
from jax.experimental import multihost_utils

from jax_plugins import distlinalg as dl

blocks = jax.NamedSharding(dl.make_mesh(), jax.P("x", "y"))
# So large that the processes would have to agree on the sharding of its result.
a = jax.ShapeDtypeStruct((16384, 16384), "float32", sharding=blocks)
job = jax.jit(jnp.linalg.cholesky)

if jax.process_index() == 1:
    jax.config.update("jax_share_binary_between_hosts", True)  # JAX would wait for process 0's.
    report = dl.explain(job, a)
    jax.config.update("jax_share_binary_between_hosts", False)
    assert report.compiled and report.operations[0].engine == "xla" and report.fits is None
multihost_utils.sync_global_devices("the others have waited here")
m = job.lower(a).compile().memory_analysis()
print("agreed")
if jax.process_index() == 1:
    held = m.argument_size_in_bytes + m.output_size_in_bytes + m.temp_size_in_bytes
    assert abs(report.peak_bytes / held - 1) < 0.01
    print("explained")
