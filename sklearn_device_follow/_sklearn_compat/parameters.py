"""The parameters that scikit-learn's estimators had when our kernels were written.

``parameters.txt`` has a line for each class: its name, and then its parameters. Add a
name there only after checking the kernels of that class against the new parameter.
"""

import functools
import inspect
from importlib import resources
from typing import Any


@functools.cache
def _new_parameters(cls: type) -> dict[str, Any]:
    """Return the default of each parameter of a class that is not listed."""
    lines = (resources.files(__package__) / "parameters.txt").read_text().splitlines()
    known = next((n for n in map(str.split, lines) if n[0] == cls.__name__), [])
    parameters = inspect.signature(cls).parameters
    return {name: p.default for name, p in parameters.items() if name not in known}


def unknown_parameter(estimator: Any, cls: type) -> str | None:
    """Name a parameter of scikit-learn's class ``cls`` that is new to us, and is set.

    Left at its default, a new parameter keeps the behaviour that the class had.
    """
    for name, default in _new_parameters(cls).items():
        value = getattr(estimator, name, default)
        if value is not default and repr(value) != repr(default):
            return name
    return None
