"""The Cython extensions, and the Python that they call. Nothing here imports a higher layer."""
