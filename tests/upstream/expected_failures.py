"""The tests of scikit-learn's that must fail here, by reason.

A name without brackets stands for all the cases of a test, and ``*`` for any text.
"""

EXPECTED_FAILURES = {
    "the test wants its own NumPy array back, and the estimator was given a tensor": [
        "test_data.py::test_binarizer[array]",
        "test_data.py::test_power_transformer_copy_False",
        "test_data.py::test_scaler_2d_arrays",
    ],
    "the test wants copy=False to overwrite X, which a fit from a summary only reads": [
        "test_pls.py::test_copy[PLSRegression]",
    ],
    "the test wants the same bits from the device's sums as from the host's": [
        "test_neighbors.py::test_KNeighborsClassifier_multioutput",
    ],
    "the test counts the calls of a private function that the device answers": [
        "test_gaussian_mixture.py::test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters",
    ],
    "the array API has no memory order, so a device's result is not in Fortran's": [
        "test_polynomial.py::test_polynomial_and_spline_array_order[Polynomial*]",
    ],
}
