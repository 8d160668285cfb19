"""What both forms of an update take."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf


class Step(NamedTuple):
    """One step of a rule of cc/core/update_rules.h on some variables of one type and device."""

    rule: str
    lr: tf.Tensor
    settings: Sequence[float | tf.Tensor] = ()
    """The rule's own, in the order of cc/kernels/updates.cc."""
    skip_zero_rows: bool = False
    decay: float | tf.Tensor = 0.0
    """The share of its value that a row loses before it steps."""
    key: int | tf.Tensor = 0
    stream: int | tf.Tensor = 0
    """With `key`, an int64 that picks the random words which round a half type."""
    stream_offsets: Sequence[int] = (0,)
    """Added to `stream`, one for each variable."""


FRESH_VALUE_SEED = 4


class Renewal(NamedTuple):
    """Rows of a variable that get new values, as in cc/core/fresh_rows.h."""

    variable: tf.Variable
    first_row: int
    fresh: tf.Tensor
    """`[n, 2]`: a row of the table, or -1, and the key of its values."""
    sample: tf.Tensor
