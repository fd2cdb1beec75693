"""The steps that a vendor's library can take over from the algorithms.

| Provider   | Steps                              | On                                      |
| ---------- | ---------------------------------- | --------------------------------------- |
| cusolvermp | potrf, potrs, geqrf, heevx         | block-cyclic matrices, a GPU to a rank  |
| local      | posv, trsm, getrf, heevx           | batches of matrices, each on one device |
"""
