"""Keep the caller's labels in ``classes_`` while the device sees numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from .._arrays._backends import Array
from .._arrays._dtypes import DTYPES
from .._arrays._labels import encode, labels_on_host
from .._arrays._move import bring, move
from .._arrays._placement import HOST, Placement, locate
from ._answers import fits_exactly
from ._calls import Call
from ._home import state_of


def _kinds(native: bool) -> str:
    # Devices have few operations on unsigned and boolean arrays. But other people's
    # estimators may count on the values, so they get them if at all possible.
    return "if" if native else "biuf"


def _usable_on_device(y: Any, native: bool) -> bool:
    place = locate(y)
    if place is HOST:
        return False
    return DTYPES[place._backend.dtype_name(y.dtype)].kind in _kinds(native)


def representation(labels: Array, place: Placement, native: bool) -> str:
    """Choose whether NumPy labels reach a device as ``"values"`` or ``"codes"``."""
    usable = labels.dtype.kind in _kinds(native)
    return "values" if usable and fits_exactly(labels, place) else "codes"


class Labels:
    """The labels of one call of a classifier."""

    def __init__(self, call: Call, place: Placement, mode: str | None) -> None:
        self.call = call
        self.place = place
        self.mode = mode  # None until a fit has chosen
        self.classes: Array | None = None
        self._dtype: Any = None
        if mode is not None:
            self.classes = state_of(call.estimator)["classes_"]
            self._dtype = self.classes.dtype

    def move_targets(self, values: dict[str, Any], native: bool) -> None:
        """Replace ``y`` and ``classes`` by what the device is to see."""
        call, key = self.call, self.call.y_key
        y, given = values.get(key), values.get("classes")
        if y is None:
            return
        if native and given is not None and self.classes is not None:
            again = np.unique(labels_on_host(given, "classes"))
            # scikit-learn would compare the two with NumPy, and find them different.
            if np.array_equal(again, self.classes):
                given = values["classes"] = None
        if self.mode != "codes" and _usable_on_device(y, native):
            self.mode = "values"
        else:
            labels = labels_on_host(y, key)
            if native and labels.ndim > 1 and labels.shape[1] > 1:
                # An indicator matrix, whose classes are its columns.
                values[key] = move(labels, self.place, key, "int64")
                self.mode = "values"
                return
            known = labels if given is None else labels_on_host(given, "classes")
            self._dtype = known.dtype if self._dtype is None else self._dtype
            self.mode = self.mode or representation(known, self.place, native)
        if self.mode == "values":
            values[key] = call.carry(y, self.place, key)
            if given is not None:
                values["classes"] = move(given, self.place, "classes")
            return

        if labels.ndim > 1 and labels.shape[1] > 1:
            raise ValueError("it has several outputs whose labels a device cannot hold")
        present, codes = encode(labels)
        if self.classes is None:
            self.classes = present if given is None else encode(known)[0]
            check_classification_targets(np.resize(self.classes, 2 * len(self.classes)))
        if present is not self.classes:
            codes = self._codes_of(present)[codes]
        values[key] = move(codes, self.place, key, "int64")
        if given is not None:
            values["classes"] = move(self._codes_of(known), self.place, "classes")

    def _codes_of(self, labels: Any) -> Array:
        """Return codes for a few labels, and distinct negative ones for strangers."""
        assert self.classes is not None
        table = {label: code for code, label in enumerate(self.classes.tolist())}
        return np.array([table.get(label, ~i) for i, label in enumerate(labels)])

    def device_classes(self) -> Array:
        """Return ``classes_`` as the device knows it."""
        assert self.classes is not None
        count = np.arange(len(self.classes))
        is_count = self.classes.dtype.kind == "i" and np.array_equal(
            self.classes, count
        )
        if self.mode == "codes" or is_count:
            return self.place.xp.arange(len(count), device=self.place.device)
        return move(self.classes, self.place, "classes_")

    @contextmanager
    def parameters_translated(self, estimator: Any) -> Iterator[None]:
        """Give parameters that name labels their codes, for the length of a block."""
        state = state_of(estimator)
        originals = {}
        if self.mode == "codes":
            if isinstance(weights := state.get("class_weight"), dict):
                originals["class_weight"] = weights
                codes = self._codes_of(weights).tolist()
                state["class_weight"] = dict(zip(codes, weights.values(), strict=True))
            if (label := state.get("pos_label")) is not None:
                originals["pos_label"] = label
                state["pos_label"] = int(self._codes_of([label])[0])
        try:
            yield
        finally:
            state.update(originals)

    def restore_classes(self, estimator: Any) -> str | None:
        """After a fit, put the caller's labels in ``classes_``. Return the mode."""
        state = state_of(estimator)
        fitted = state.get("classes_")
        if self.mode == "codes":
            if fitted is None:
                raise ValueError("it keeps no classes_ in which to restore the labels")
            assert self.classes is not None
            codes = move(fitted, HOST, "classes_").astype(np.intp)
            state["classes_"] = self.classes[codes]
            return "codes"
        if locate(fitted) is HOST:
            return None
        classes = move(fitted, HOST, "classes_")
        state["classes_"] = np.array(classes, dtype=self._dtype)
        return "values"

    def decode(self, predictions: Array) -> Array:
        """Return predictions in the caller's labels."""
        classes, wanted = self.classes, self.call.answers
        if classes is None or self.mode is None:
            return predictions
        if self.mode == "values":
            if wanted is not HOST:
                return predictions
            labels = bring(predictions, HOST, "predictions")
            narrowed = labels.dtype.kind == classes.dtype.kind
            return labels.astype(classes.dtype, copy=False) if narrowed else labels
        if classes.dtype.kind == "b" and wanted is not HOST and predictions.ndim == 1:
            beside = move(classes, locate(predictions), "classes_")
            return locate(predictions).xp.take(beside, predictions, axis=0)
        return classes[
            move(predictions, HOST, "predictions").astype(np.intp, copy=False)
        ]
