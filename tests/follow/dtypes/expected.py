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
    "Nystroem-float32-offset-strict-no_float64",
    "Nystroem-laplacian-float32-tiny-strict-no_float64",
    "RidgeCV-float32-huge-strict-no_float64",
    "RidgeCV-float32-tiny-strict-no_float64",
    "SVC-fitted-float32-huge-strict-no_float64",
}
