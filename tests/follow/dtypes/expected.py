"""The cases of the differential test that its sample must have."""

# Each of these has been wrong, so the sample always has it.
ONCE_WRONG = {
    "CalibratedClassifierCV-temperature-uint8-huge-strict-no_float64",
    "GaussianMixture-diag-float64-offset-torch-cpu",
    "KMeans-fitted-float32-offset-torch-cpu",
    "KMeans-fitted-float64-offset-torch-cpu",
    "MiniBatchKMeans-fitted-float32-offset-strict-device1",
    "KernelCenterer-float16-plain-torch-cpu",
    "KernelRidge-fitted-uint8-plain-strict-no_float64",
    "Nystroem-bfloat16-plain-torch-cpu",
    "Nystroem-float32-offset-strict-no_float64",
    "Nystroem-laplacian-float32-tiny-strict-no_float64",
    "PCA-float32-mixed-torch-cpu",
    "PCA-sketch-float32-mixed-strict-device1",
    "RidgeCV-float16-plain-torch-cpu",
    "RidgeCV-float32-huge-strict-no_float64",
    "RidgeCV-float32-tiny-strict-no_float64",
    "SVC-fitted-float32-huge-strict-no_float64",
    "StandardScaler-float16-plain-torch-cpu",
}

_TINY = "a device takes the solver svd, which drops singular values below 1e-15"
# These are wrong where only scikit-learn's own code computes.
WRONG_WITHOUT_ACCELERATOR = {
    "GaussianMixture-diag-int64-mixed-jax-cpu1": (
        "JAX holds the integers as int32, whose squares overflow in scikit-learn"
    ),
    "Ridge-auto-float64-tiny-sim-0": _TINY,
    "Ridge-auto-float64-tiny-strict-device1": _TINY,
    "Ridge-auto-float64-tiny-torch-cpu": _TINY,
}
