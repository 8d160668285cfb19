"""`python -m tf_sparse_ops.check` proves an installation."""
