"""Carries `exclude_from_weight_decay` through a config, which Keras leaves it out of."""

from collections.abc import Sequence
from typing import Any

import keras

from tf_sparse_ops._src.compat.optimizers import kept_from_decay

EXCLUSIONS_KEY = "excluded_from_weight_decay"

Exclusions = dict[str, Any]


def exclusions_of(optimizer: keras.Optimizer) -> Exclusions:
    """Variables are known by their places, since their paths change when a model is loaded."""
    places, pattern = kept_from_decay(optimizer)
    if places is None:
        raise ValueError(
            "The variables given to `exclude_from_weight_decay` cannot be saved before the "
            "optimizer is built. Call `optimizer.build(model.trainable_weights)` first, or give "
            "`var_names`."
        )
    return {key: value for key, value in (("places", places), ("pattern", pattern)) if value}


def exclude(optimizer: keras.Optimizer, exclusions: Exclusions, variables: Sequence[Any]) -> None:
    """Call it just before the optimizer is built with `variables`."""
    if exclusions:
        optimizer.exclude_from_weight_decay(
            [variables[place] for place in exclusions.get("places", ())],
            [exclusions["pattern"]] if "pattern" in exclusions else None,
        )
