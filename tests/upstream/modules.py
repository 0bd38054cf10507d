"""The test modules of scikit-learn's that are run."""

# These run with the switch on, and their data left on the host.
ON_HOST = (
    "compose/tests",
    "model_selection/tests",
    "tests/test_pipeline.py",
)
# These test the estimators that support devices, and get X on one.
ON_DEVICE = (
    "decomposition/tests/test_pca.py",
    "linear_model/_glm/tests/test_glm.py",
    "linear_model/tests/test_logistic.py",
    "linear_model/tests/test_ridge.py",
    "mixture/tests/test_gaussian_mixture.py",
    "preprocessing/tests/test_common.py",
    "preprocessing/tests/test_data.py",
    "preprocessing/tests/test_label.py",
    "preprocessing/tests/test_polynomial.py",
    "tests/test_discriminant_analysis.py",
    "tests/test_kernel_approximation.py",
    "tests/test_naive_bayes.py",
)
