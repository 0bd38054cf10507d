"""
Hunt a hidden transfer
======================

One step of this pipeline quietly takes X to the host and back. The log names the lines.
Without a GPU, torch's ``lazy`` device stands in for one.
"""

import numpy as np
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklearn_device_follow as sdf
from sklearn_device_follow.testing import get_device

place = sdf.Placement("torch", "auto")
if place.device.type == "cpu":
    place = get_device("torch-lazy")
X, y = load_diabetes(return_X_y=True)
X = sdf.move_to(place, X)


def clip(X):
    values = X.cpu().numpy()
    return torch.as_tensor(np.clip(values, -0.1, 0.1), device=X.device)


def fit(function):
    model = make_pipeline(FunctionTransformer(function), Ridge())
    return sdf.FollowXTransformer(model).fit(X, y)


with sdf.record_transfers() as log:
    fit(clip)
print(log)

# %%
# The pair is there for a program to read, too. The small transfers are the fit's
# summary of X, and the coefficients that the host solves for.

((out, back),) = log.round_trips()
first_line = clip.__code__.co_firstlineno
assert (out.caller.lineno, back.caller.lineno) == (first_line + 1, first_line + 2)

# %%
# Clip on the device, and add a guard so that the fault stays fixed.

with sdf.forbid_transfers(max_bytes=X.nbytes // 5):
    fit(lambda X: X.clamp(-0.1, 0.1))
print("X stayed on", place)
