"""Speeds to supply in place of measured ones, in nanoseconds.

The cards have about the published rates of an A100 and of a T4.
"""

from sklearn_device_follow._accelerate._speeds import Speeds

FOUR_CORES = Speeds(0.011, 0.022, 0.08, 500, 500, 0.1, 0.1)
FAST_CARD = Speeds(1e-4, 2e-4, 2e-3, 8e3, 2e4, 1 / 8, 1 / 3)
SLOW_CARD = FAST_CARD._replace(single=3e-4, double=8e-3, each_byte=7e-3)
