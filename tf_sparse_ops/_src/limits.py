"""The limits of cc/core/limits.h, for the checks that come before a kernel's."""

import ctypes

from tf_sparse_ops._src.library import c_interface

MAX_SIZE, MAX_TABLE_ROWS, MAX_RANK = map(
    int, (ctypes.c_int64 * 3).in_dll(c_interface, "tso_limits")
)
