"""Which examples CI runs, and which are known to differ."""

# The gallery's folders whose estimators can work on a device.
FAMILIES = ("cluster", "covariance", "decomposition", "linear_model", "neighbors")

SAMPLE = (
    "calibration/plot_calibration_multiclass",
    "classification/plot_lda_qda",
    "cluster/plot_dbscan",
    "cluster/plot_mini_batch_kmeans",
    "covariance/plot_sparse_cov",
    "cross_decomposition/plot_pcr_vs_pls",
    "decomposition/plot_pca_vs_lda",
    "feature_selection/plot_feature_selection_pipeline",
    "linear_model/plot_logistic_multinomial",
    "linear_model/plot_ols_ridge",
    "linear_model/plot_polynomial_interpolation",
    "neighbors/plot_classification",
    "neighbors/plot_lof_outlier_detection",
    "preprocessing/plot_target_encoder_cross_val",
)

# For each example: the variables that differ, by the start of their names, and why.
# scikit-learn's own result changes as much if the last bit of its input does.
DIFFERENCES = {
    "calibration/plot_compare_calibration": (
        ("lr.", "clf_list[0][0]."),
        "with no penalty, rounding decides where L-BFGS stops on separable data",
    ),
    "callbacks/plot_scoring_monitor": (
        (
            "grid_search.cv_results_",
            "cv_results",
            "all_tasks_log",
            "lbfgs_log",
            "cv_lbfgs_log",
            "group",
        ),
        "L-BFGS on unscaled data amplifies the rounding of the centring before it",
    ),
    "classification/plot_classification_probability": (
        (
            "evaluation_results[3]['roc_auc']",
            "evaluation_results[6]['roc_auc']",
            "roc_auc_test",
        ),
        "ROC AUC ranks the probabilities of equal rows, which differ in the last bit",
    ),
    "compose/plot_digits_pipe": (
        (
            "pca.components_",
            "pipe.steps[1][1].components_",
            "search.estimator.steps[1][1].components_",
        ),
        "the components of constant columns have no variance, so any basis is right",
    ),
    "decomposition/plot_kernel_pca": (
        ("kernel_pca.eigenvectors_",),
        "rounding decides the eigenvectors whose eigenvalues are nearly zero",
    ),
    "linear_model/plot_lasso_lars_ic": (
        ("lasso_lars_ic.steps[1][1].criterion_", "aic_criterion", "bic_criterion"),
        "LassoLarsIC counts a dropped coefficient, unless rounding leaves it below eps",
    ),
    "model_selection/plot_grid_search_refit_callable": (
        (
            "grid.cv_results_",
            "results_df",
            "summary_df",
            "train_scores",
            "test_scores",
            "mean_test_scores",
            "std_test_scores",
        ),
        "L-BFGS on unscaled data amplifies the rounding of the PCA before it",
    ),
    "model_selection/plot_permutation_tests_for_classification": (
        ("perm_scores_iris",),
        "on shuffled labels, one row of one permutation lies on an SVC's boundary",
    ),
    "model_selection/plot_underfitting_overfitting": (
        ("linear_regression.", "pipeline.steps[1]", "scores"),
        "least squares on 15 powers of one column is singular to rounding",
    ),
    "neighbors/plot_digits_kde_sampling": (
        ("grid.cv_results_", "grid.best_score_"),
        "KernelDensity's sums cancel at small bandwidths, after a PCA on the device",
    ),
    "neighbors/plot_nca_dim_reduction": (
        (
            "nca.steps[1]",
            "dim_reduction_methods[2]",
            "model.steps[1]",
            "X_embedded",
            "acc_knn",
        ),
        "NCA's optimiser amplifies the rounding of the scaler before it",
    ),
    "neural_networks/plot_mlp_alpha": (
        (*(f"classifiers[{i}].steps[1]" for i in range(5)), "clf.steps[1]", "Z"),
        "a network's optimiser amplifies the rounding of the scaler before it",
    ),
    "preprocessing/plot_scaling_importance": (
        ("unscaled_clf.steps[1]",),
        "L-BFGS on unscaled data amplifies the rounding of the PCA before it",
    ),
    "svm/plot_svm_regression": (
        ("svr_poly.", "svrs[2].", "svr."),
        "libsvm takes 15 million steps, and rounding decides the last",
    ),
}
