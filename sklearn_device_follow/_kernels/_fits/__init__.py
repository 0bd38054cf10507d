"""Fit beside X: summarise it on its device, and solve what remains on the host.

Each family of models has a file, which registers a function for each class.
"""

from ._register import Fit, find_fit

__all__ = ["Fit", "find_fit"]
