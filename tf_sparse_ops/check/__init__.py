"""`python -m tf_sparse_ops.check` proves an installation. It uses only the public API."""
