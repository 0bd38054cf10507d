"""The test modules of scikit-learn's that are run."""

# These run with the switch on, and their data left on the host.
ON_HOST = (
    "compose/tests",
    "model_selection/tests",
    "tests/test_pipeline.py",
)
# These test the estimators that support devices, and get X on one.
ON_DEVICE = (
    "cluster/tests/test_dbscan.py",
    "cluster/tests/test_k_means.py",
    "covariance/tests/test_covariance.py",
    "cross_decomposition/tests/test_pls.py",
    "decomposition/tests/test_pca.py",
    "decomposition/tests/test_truncated_svd.py",
    "feature_selection/tests/test_chi2.py",
    "feature_selection/tests/test_feature_select.py",
    "feature_selection/tests/test_variance_threshold.py",
    "impute/tests/test_impute.py",
    "linear_model/_glm/tests/test_glm.py",
    "linear_model/tests/test_base.py",
    "linear_model/tests/test_bayes.py",
    "linear_model/tests/test_coordinate_descent.py",
    "linear_model/tests/test_least_angle.py",
    "linear_model/tests/test_logistic.py",
    "linear_model/tests/test_omp.py",
    "linear_model/tests/test_ridge.py",
    "mixture/tests/test_gaussian_mixture.py",
    "neighbors/tests/test_lof.py",
    "neighbors/tests/test_nearest_centroid.py",
    "neighbors/tests/test_neighbors.py",
    "preprocessing/tests/test_common.py",
    "preprocessing/tests/test_data.py",
    "preprocessing/tests/test_label.py",
    "preprocessing/tests/test_polynomial.py",
    "tests/test_discriminant_analysis.py",
    "tests/test_kernel_approximation.py",
    "tests/test_naive_bayes.py",
    "tests/test_random_projection.py",
)
