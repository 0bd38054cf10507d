"""The table of patches. Each has a name, checks its target, and fails alone."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import sklearn

from ..._arrays._errors import summary
from ..._arrays._transfers._callers import warn_user
from ..._arrays._utils._reversible import SharedPatch
from .._composition import _meta as handlers
from .._execution._context import DISPATCH_IN_CALLS
from .._execution._functions import run_function_of_X, run_metric
from .._sklearn_compat import patch_targets as targets
from .._sklearn_compat.runtime import NEWEST_KNOWN, RELEASE
from . import _function_patches, _methods, _sklearn_1_7

Table = Mapping[str, Callable[[], AbstractContextManager[Any]]]

_FUNCTIONS = {
    **dict.fromkeys(targets.FUNCTIONS_OF_TARGETS, run_metric),
    **{f"model_selection.{n}": handlers.run_workflow for n in targets.CROSS_VALIDATORS},
    **dict.fromkeys(targets.ROW_SELECTORS, handlers.run_selection),
    **dict.fromkeys(targets.INSPECTORS, handlers.run_inspection),
}
SKLEARN_PATCHES: Table = {
    "the metrics": partial(_function_patches.module_functions, "metrics", run_metric),
    **{
        f"the functions of {path}": partial(
            _function_patches.module_functions, path, run_function_of_X
        )
        for path in targets.MODULES_OF_FUNCTIONS
    },
    **{
        path: partial(_function_patches.function, path, h)
        for path, h in _FUNCTIONS.items()
    },
    **{
        f"the displays of {path}": partial(_function_patches.displays, path)
        for path in targets.MODULES_OF_DISPLAYS
    },
    "the splitters": _function_patches.splitters,
    "PredefinedSplit": _function_patches.predefined_split,
    "the scorers": _function_patches.scorers,
    **{path: partial(_function_patches.joiner, path) for path in targets.JOINERS},
    **{
        p: partial(_function_patches.importance_reader, p)
        for p in targets.IMPORTANCE_READERS
    },
    **{
        path: partial(_function_patches.fold_maker, path)
        for path in targets.FOLD_MAKERS
    },
    **{p: partial(_function_patches.input_check, p) for p in targets.INPUT_CHECKS},
    **(_sklearn_1_7.PATCHES if RELEASE < (1, 8) else {}),
    targets.FRAME_MAKER: _function_patches.frame_maker,
    targets.CANDIDATE_TABULATOR: _function_patches.candidate_tabulator,
    targets.DISPATCH_CHECK: partial(DISPATCH_IN_CALLS.held, "the table"),
    "the tags of pipelines": _function_patches.pipeline_tags,
    "joblib's hashing": _function_patches.device_arrays_by_value,
    # Last, since the others import modules that define estimators.
    "the methods of estimators": _methods.estimator_methods,
}

_FAILED: set[str] = set()  # so that each is reported once


@contextmanager
def applied(table: Table) -> Iterator[None]:
    """Keep a table's patches in force, less those whose target has changed."""
    with ExitStack() as stack:
        for name, patch in table.items():
            try:
                stack.enter_context(patch())
            except (
                AttributeError,
                ImportError,
                LookupError,
                TypeError,
                ValueError,
            ) as e:
                if name not in _FAILED:
                    warn_user(
                        f"Could not patch {name} in scikit-learn {sklearn.__version__} "
                        f"({summary(e)}). It gets no help with device arrays, and all "
                        "else works. Upgrade sklearn_device_follow, or use a "
                        "scikit-learn that it supports.",
                        RuntimeWarning,
                    )
                    _FAILED.add(name)
            else:
                _FAILED.discard(name)
        yield


def _sklearn_patched() -> AbstractContextManager[None]:
    if RELEASE > NEWEST_KNOWN:
        _warn_of_new_release()
    return applied(SKLEARN_PATCHES)


@functools.cache  # so that it warns once
def _warn_of_new_release() -> None:
    warn_user(
        f"scikit-learn {sklearn.__version__} is newer than any that this release of "
        "sklearn_device_follow was tested with. Its own code follows X as usual, but "
        "our fits and offloading are off. Upgrade sklearn_device_follow to use them.",
        UserWarning,
    )


# In force while the switch is on or a wrapper exists.
SKLEARN = SharedPatch(_sklearn_patched)
