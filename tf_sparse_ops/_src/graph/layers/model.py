"""A functional model that does not guess which input is which."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_sparse_ops._src.graph.edges import is_graph
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.model import Model, Tensors


@serializable
class GraphModel(Model):
    """A `tso.Model` that refuses too many or too few blocks, and a missing key.

    Keras only warns of those, and matches the inputs by their order. Given a block too many, a
    model then returns the rows of other nodes than the seeds.

    >>> x, block = keras.Input([5]), tso.Graph.keras_input()
    >>> model = tso.GraphModel((x, (block,)), tso.layers.SAGEConv(2)(x, block))
    >>> model((tf.ones([3, 5]), (tso.Graph([2], [0], 3, 1),))).shape
    TensorShape([1, 2])

    Args:
        inputs: As for `keras.Model`.
        outputs: Likewise.
        name: Likewise.
        **kwargs: `trainable`.

    Call arguments:
        inputs: In the structure that the model was made with. Other keys of a dict are ignored.
        training: As for any model.
        mask: Likewise.

    Returns:
        The model's outputs.
    """

    def call(
        self, inputs: Tensors, training: bool | None = None, mask: Tensors | None = None
    ) -> Tensors:
        return super().call(_matched("inputs", inputs, self.input), training, mask)


def _matched(name: str, given: Any, wanted: Any) -> Any:
    if isinstance(wanted, Mapping):
        keys = [*given] if isinstance(given, Mapping) else []
        for key in (key for key in wanted if key not in keys):
            raise ValueError(f"`{name}` must be a dict with the key {key!r}, but has {keys}")
        return {key: _matched(f"{name}[{key!r}]", given[key], wanted[key]) for key in wanted}
    if not isinstance(wanted, list | tuple):
        return given
    if is_graph(wanted) and is_graph(given):
        return given
    entries = list(given) if isinstance(given, list | tuple) and not is_graph(given) else [given]
    if is_graph(wanted) or len(entries) != len(wanted):
        needed = "be a `Graph`" if is_graph(wanted) else f"have {len(wanted)} entries"
        raise ValueError(
            f"`{name}` must {needed}, but has {len(entries)}. A sampler gives a block for each of "
            "its `fanouts`, and one more input each for times and for `edge_data`."
        )
    places = range(len(wanted))
    return type(wanted)(_matched(f"{name}[{i}]", entries[i], wanted[i]) for i in places)
