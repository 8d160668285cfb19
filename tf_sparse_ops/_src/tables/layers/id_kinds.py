"""Whether a feature's ids are integers or strings. The id 7 and the id "7" have other rows."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.tracing import outermost_call


def kind_of(ids: Any) -> str | None:
    """None for floats, which are Keras's placeholders, an empty list, or an error."""
    if not hasattr(ids, "dtype"):
        leaves = tf.nest.flatten(ids)
        return kind_of(tf.convert_to_tensor(leaves[0])) if leaves else None
    dtype = tf.as_dtype(ids.dtype)
    return "strings" if dtype == tf.string else "integers" if dtype.is_integer else None


def unmatched_padding(padding_id: int | str | bytes | None, *features: Any) -> str | None:
    """The message for an integer padding id where all ids are strings."""
    if not (isinstance(padding_id, int) and {*map(kind_of, features)} == {"strings"}):
        return None
    return (
        f"`padding_id` = {padding_id} matches no string, so the padding would be looked up. Give "
        'a string, such as `padding_id=""`.'
    )


class IdKinds:
    """The kinds that each feature of a layer has had. Weights files hold them."""

    def __init__(self, *, is_shared: bool = False) -> None:
        """A model may give several of its features to a layer that `is_shared`, under one name."""
        self._is_shared = is_shared
        self._met: dict[str, list[str]] = {}
        self._first_call: weakref.ref[Any] | None = None

    @contextlib.contextmanager
    def meeting(self, features: Mapping[str, Any]) -> Iterator[None]:
        """Refuses a change of kind, and notes the kinds if the lookup inside it succeeds."""
        given = {} if target.current().is_for_shapes else features
        kinds = {name: kind for name, ids in given.items() if (kind := kind_of(ids))}
        call = outermost_call()
        is_first_call = call is not None and self._first_call and self._first_call() is call
        for name, kind in () if is_first_call else kinds.items():
            _check(name, self._met.get(name, [kind]), kind)
        yield
        if kinds and self._is_shared and not self._met and call is not None:
            self._first_call = weakref.ref(call)
        self._met |= {name: sorted({*self._met.get(name, ()), kinds[name]}) for name in kinds}

    def check_some_has_met(self, features: Iterable[str], name: str, ids: Any) -> None:
        met = sorted({kind for each in features for kind in self._met.get(each, ())})
        if met and (kind := kind_of(ids)):
            _check(name, met, kind)

    def saved(self) -> dict[str, list[str]]:
        return dict(self._met)

    def load(self, saved: Mapping[str, list[str]], *, was_traced: bool) -> None:
        """A function that was traced goes on passing the kinds that it was traced with."""
        kept = self._met if was_traced else {}
        for name, kinds in kept.items():
            for kind in kinds:
                _check(name, saved.get(name, kinds), kind)
        self._met = kept | dict(saved)


def _check(name: str, met: list[str], kind: str) -> None:
    if kind not in met:
        convert = "tf.strings.as_string(ids)" if kind == "integers" else "tf.strings.to_number"
        raise TypeError(
            f"{name} is given {kind}, but its table has only met {met[0]} there. The id 7 and the "
            f'id "7" have different rows, so pass {met[0]}, as from `{convert}`. Features of '
            "different kinds need different names, or a layer each."
        )
