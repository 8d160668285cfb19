"""What both forms of the updates take."""

from typing import NamedTuple

import tensorflow as tf


class FtrlSettings(NamedTuple):
    """The step is computed in the type of `lr`."""

    lr: tf.Tensor
    l1: float | tf.Tensor
    l2: float | tf.Tensor
    lr_power: float | tf.Tensor
    l2_shrinkage: float | tf.Tensor
