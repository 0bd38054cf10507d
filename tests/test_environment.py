"""What the suite needs from the machine, so that no test fails by chance."""

import ctypes
import sys

import numpy as np
import pytest

SIGNALLING_NAN = 0x7FA00001


class Litter(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint32 * 16384)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's C library")
def test_stale_stack_bytes_fail_no_product():
    # An argument passed by value is copied onto the stack, and left there.
    leave_on_stack = ctypes.CFUNCTYPE(None, Litter)(("getpid", ctypes.CDLL(None)))
    litter = Litter()
    litter.words[:] = [SIGNALLING_NAN] * len(litter.words)
    for columns in range(1, 10):
        matrix, vector = np.ones((2, columns), "float32"), np.ones(columns, "float32")
        for multiply in np.matmul, np.dot:
            leave_on_stack(litter)
            assert multiply(matrix, vector).tolist() == [columns, columns]
