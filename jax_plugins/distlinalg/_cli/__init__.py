"""The `jax-distlinalg` command."""
