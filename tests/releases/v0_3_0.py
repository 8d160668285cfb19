"""The model for tests/saved/0.3.0, which has no layer or optimizer that 0.2.0 lacks."""

from tests.releases.v0_2_0 import INPUTS, LABELS, checkpoint_of, model

__all__ = ["INPUTS", "LABELS", "checkpoint_of", "model"]
