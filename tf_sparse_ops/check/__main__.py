"""Runs each op and a short `fit` on each device, against the portable forms on the CPU."""

import sys

from tf_sparse_ops.check._report import main

sys.exit(main())
