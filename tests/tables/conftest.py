import pytest
import tensorflow as tf

from tests.support import forms


@pytest.fixture(params=["native", "portable", pytest.param("xla", marks=pytest.mark.slow)])
def in_form(request):
    """Turns a function into one that runs in this form."""

    def convert(function):
        if request.param == "xla":
            return tf.function(function, jit_compile=True, autograph=False)
        return function if request.param == "native" else forms.in_form(function, "eager")

    convert.name = request.param
    return convert
