import logging

import sklearn_device_follow

# Sphinx prints every INFO record, and the snippets would log each fallback.
logging.getLogger("sklearn_device_follow").setLevel(logging.WARNING)

project = "sklearn_device_follow"
release = sklearn_device_follow.__version__
copyright = "the sklearn_device_follow developers"

extensions = [
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.doctest",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build"]
html_theme = "furo"
autodoc_typehints = "none"
numpydoc_show_class_members = False
doctest_global_cleanup = """
import warnings, sklearn_device_follow
warnings.resetwarnings()
warnings.simplefilter("ignore", DeprecationWarning)
sklearn_device_follow.set_config(False, False, "warn", offload_to=None)
"""
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
}
