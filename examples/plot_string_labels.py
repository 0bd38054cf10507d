"""
Classify with string labels
===========================

A device holds no strings. Under the switch it sees codes, while ``classes_``, the
predictions and the metrics keep the labels that you gave.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import cross_val_predict, cross_val_score

from sklearn_device_follow import Placement, config_context, move_to

wine = load_wine()
X = move_to(Placement("torch", "auto"), wine.data)
y = wine.target_names[wine.target]

# %%
# With ``host_fallback="raise"``, every one of these fits must run on the device.

lda = LinearDiscriminantAnalysis()
with config_context(y_follows_X=True, host_fallback="raise"):
    print("Classes:", lda.fit(X, y).classes_)
    print("Macro F1:", cross_val_score(lda, X, y, scoring="f1_macro").round(3))
    predictions = cross_val_predict(lda, X, y)

ConfusionMatrixDisplay.from_predictions(y, predictions)
plt.show()
