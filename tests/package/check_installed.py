"""Run by `make test-wheel`, in an environment that holds the wheel and nothing of the checkout."""

import re
import sys
from importlib import metadata
from pathlib import Path

import tensorflow as tf

import tf_sparse_ops as tso

package = Path(tso.__file__).parent
wheel = metadata.distribution("tf_sparse_ops")
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists()
assert "Tag: py3-none-linux_" in wheel.read_text("WHEEL")
assert f"tensorflow=={tf.__version__.rsplit('.', 1)[0]}.*" in wheel.requires
assert tso.send_u_recv([1.0, 2.0], [0, 1], [1, 1]).numpy().tolist() == [0, 3]
readme = Path(__file__).parents[2] / "README.md"
exec(re.findall(r"```python\n(.*?)```", readme.read_text(), re.DOTALL)[0], {})
print("The installed wheel works:", tso.build_info())
