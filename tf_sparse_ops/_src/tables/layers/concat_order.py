"""The order in which a collection joins its features, which is checked as it is loaded."""

import json

import tensorflow as tf

ORDER_KEY = "concat_order"


class ConcatOrder(tf.train.experimental.PythonState):
    """The weights of the layers after a concatenation depend on its order."""

    def __init__(self, features: list[str]) -> None:
        self._features = features

    def serialize(self) -> str:
        return json.dumps(self._features)

    def deserialize(self, string_value: str) -> None:
        saved, own = json.loads(string_value), self._features
        if len(saved) == len(own):
            has_moved = any(
                a != b and (a in own or b in saved) for a, b in zip(saved, own, strict=True)
            )
        else:
            has_moved = [each for each in saved if each in own] != [e for e in own if e in saved]
        if has_moved:
            raise ValueError(
                f"These weights were trained with the features joined as {saved}, but the layer "
                f"joins them as {own}, so later layers would get other columns. List `features` "
                "in the first order, or pass `skip_mismatch=True` and train those layers again."
            )
