"""What the tier that follows X knows of the accelerator is true."""

import inspect

from sklearn_device_follow._accelerate._accelerator import ACCELERATOR
from sklearn_device_follow._accelerate._algorithms import find_function
from sklearn_device_follow._accelerate._algorithms._specs import SPECS
from sklearn_device_follow._follow._hooks import Accelerator
from sklearn_device_follow._follow._policy._accelerated import (
    APPLIED,
    FITTED,
    FUNCTIONS,
)
from sklearn_device_follow._follow._sklearn_compat.dispatch import FUNCTIONS_ON_DEVICE
from sklearn_device_follow._follow._sklearn_compat.dtypes import METHOD_RULES, rules_for


def test_the_names_in_reasons_are_those_that_we_cover():
    assert {name for name, spec in SPECS.items() if spec.fits} == FITTED
    assert {name for name, spec in SPECS.items() if spec.methods} == APPLIED
    names = FUNCTIONS | FUNCTIONS_ON_DEVICE
    assert {name for name in names if find_function(name, {}, True)} == FUNCTIONS


def test_both_ways_of_predicting_have_the_same_dtypes():
    for name in {name for name, _ in METHOD_RULES}:
        for method, ours in SPECS[name].methods.items():
            assert rules_for(name, method) == (ours.dtype, ours.result), (name, method)


def test_each_hook_is_implemented():
    hooks = {n for n, _ in inspect.getmembers(Accelerator) if not n.startswith("_")}
    assert {n for n in vars(type(ACCELERATOR)) if not n.startswith("_")} == hooks
