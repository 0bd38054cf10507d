"""Keep the caller's labels in ``classes_`` while the device sees numbers."""

import inspect
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from ..._arrays._labels import encode, fits_exactly, labels_on_host
from ..._arrays._move import bring, move
from ..._arrays._operations import Array, astype
from ..._arrays._placement import HOST, Placement, locate, nearest_dtype
from .._policy._facts import is_usable_on_device, representation
from .._policy._kinds import state_of
from .._sklearn_compat.classes import KEYED_BY_LABEL
from ._call import Call
from ._context import OutputDevice

_NOT_INDEXED = ("uint16", "uint32", "uint64")  # by torch


class Labels:
    """The labels of one call of a classifier.

    ``mode`` is what the method sees: ``"values"``, ``"codes"``, or None until a fit has
    chosen. Third-party code is given codes only if ``may_encode``.
    """

    def __init__(
        self,
        call: Call,
        place: Placement,
        mode: str | None,
        may_encode: bool = True,
    ) -> None:
        self.call = call
        self.place = place
        self.mode = mode
        self.classes: Array | None = None
        self._third_party = call.method.third_party
        self._may_encode = may_encode
        self._dtype: Any = None
        if mode is not None:
            self.classes = labels_on_host(call.estimator.classes_, "classes_")
            self._dtype = self.classes.dtype

    def move_targets(self, values: dict[str, Any]) -> None:
        """Replace ``y`` and ``classes`` by what the method is to see."""
        call, key, third_party = self.call, self.call.y_key, self._third_party
        y, given = values.get(key), values.get("classes")
        if y is None:
            return
        if not third_party and given is not None and self.classes is not None:
            again = np.unique(labels_on_host(given, "classes"))
            # scikit-learn would compare the two with NumPy, and find them different.
            if np.array_equal(again, self.classes):
                given = values["classes"] = None
        if self.mode != "codes" and is_usable_on_device(y, third_party):
            self.mode = "values"
        else:
            labels = labels_on_host(y, key)
            if not third_party and labels.ndim > 1 and labels.shape[1] > 1:
                # An indicator matrix, whose classes are its columns.
                values[key] = move(labels, self.place, key, "int64")
                self.mode = "values"
                return
            known = labels if given is None else labels_on_host(given, "classes")
            self._dtype = known.dtype if self._dtype is None else self._dtype
            self.mode = self.mode or representation(known, self.place, third_party)
        if self.mode == "values":
            values[key] = call.carry(y, self.place, key)
            if given is not None:
                values["classes"] = move(given, self.place, "classes")
        elif not self._may_encode:
            self.mode = None  # they stay on the host, as the caller gave them
        else:
            self._encode(values, labels, None if given is None else known)

    def _encode(self, values: dict[str, Any], labels: Array, given: Array) -> None:
        if labels.ndim > 1 and labels.shape[1] > 1:
            raise ValueError("it has several outputs whose labels a device cannot hold")
        present, codes = encode(labels)
        if self.classes is None:
            self.classes = present if given is None else encode(given)[0]
            check_classification_targets(np.resize(self.classes, 2 * len(self.classes)))
        if present is not self.classes:
            codes = self._codes_of(present)[codes]
        key = self.call.y_key
        values[key] = move(codes, self.place, key, "int64")
        if given is not None:
            values["classes"] = move(self._codes_of(given), self.place, "classes")

    def _codes_of(self, labels: Any) -> Array:
        """Return codes for labels, and distinct negative ones for unseen labels."""
        assert self.classes is not None
        table = {label: code for code, label in enumerate(self.classes.tolist())}
        return np.array([table.get(label, ~i) for i, label in enumerate(labels)])

    def fitted_labels(self) -> dict[str, Any]:
        """Return the attributes that hold labels, as the method is to see them."""
        classes, place = self.classes, self.place
        assert classes is not None
        count = len(classes)
        is_count = classes.dtype.kind == "i" and classes.tolist() == [*range(count)]
        if self.mode == "values" and not is_count:
            return {"classes_": move(classes, place, "classes_")}
        return {"classes_": place.xp.arange(count, device=place.device)}

    def coded_parameters(self, estimator: Any) -> dict[str, Any]:
        """Return the parameters that name labels, with codes in their place."""
        state, coded = state_of(estimator), {}
        if self.mode != "codes":
            return {}
        if isinstance(weights := state.get("class_weight"), dict):
            codes = self._codes_of(weights).tolist()
            coded["class_weight"] = dict(zip(codes, weights.values(), strict=True))
        if (label := state.get("pos_label")) is not None:
            coded["pos_label"] = self._codes_of([label]).item()
        return coded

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
        elif locate(fitted) is HOST:
            dtype = self._dtype  # the labels', which a device may have narrowed
            if (
                dtype is not None
                and isinstance(fitted, np.ndarray)
                and fitted.dtype.kind == dtype.kind
            ):
                state["classes_"] = fitted.astype(np.result_type(fitted, dtype))
            return None
        else:
            classes = move(fitted, HOST, "classes_")
            state["classes_"] = np.array(classes, dtype=self._dtype)
        for name in () if self._third_party else KEYED_BY_LABEL:
            if isinstance(found := state.get(name), dict):
                labels = state["classes_"][-len(found) :]  # the second of two classes
                state[name] = dict(zip(labels, found.values(), strict=True))
        return self.mode or "values"

    def decode(self, predictions: Array) -> Array:
        """Return predictions in the caller's labels."""
        classes, output = self.classes, self.call.output
        if classes is None or self.mode is None:
            return predictions
        if inspect.isgenerator(predictions):  # from staged_predict
            return (self.decode(stage) for stage in predictions)
        if self.mode == "codes":
            return labels_at(classes, predictions, output)
        if output is not HOST:
            is_plain = not self._third_party and classes.dtype.kind in "if"
            dtype = nearest_dtype(self.place, classes.dtype.name) if is_plain else None
            return astype(predictions, dtype)
        labels = bring(predictions, HOST, "predictions")
        narrowed = labels.dtype.kind == classes.dtype.kind
        return labels.astype(classes.dtype, copy=False) if narrowed else labels


def labels_at(classes: Array, codes: Array, output: OutputDevice) -> Array:
    """Look up codes: beside them if that is wanted and possible, else on the host."""
    place = locate(codes)
    can_index = codes.ndim == 1 and classes.dtype.name not in _NOT_INDEXED
    if HOST not in (place, output) and can_index and fits_exactly(classes, place):
        return place.xp.take(move(classes, place, "classes_"), codes, axis=0)
    return classes[move(codes, HOST, "predictions").astype(np.intp, copy=False)]
