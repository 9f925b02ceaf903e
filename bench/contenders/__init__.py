"""One module per loader: VERSIONS, and one function per workload that it runs."""
