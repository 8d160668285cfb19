"""The server of live_ratings.py. It needs nothing but TensorFlow.

python -m python.examples.live_server FOLDER

It answers FOLDER/request.npz from the first export and after each delta, in FOLDER/answers.npy.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    request = dict(np.load(folder / "request.npz"))
    served = tf.saved_model.load(folder / "base")
    answers = [served.serve(request)]
    for delta in sorted(folder.glob("deltas/*.delta")):
        served.update(delta.read_bytes())
        answers.append(served.serve(request))
    np.save(folder / "answers.npy", answers)
