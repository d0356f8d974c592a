"""Search by meaning in a storage: `embedding` turns texts into vectors, and `index` ranks them.

Both import numpy, so the state service loads them only for a storage that has an embedder.
The folder imports `providers`, `tools` and what lies below.
"""
