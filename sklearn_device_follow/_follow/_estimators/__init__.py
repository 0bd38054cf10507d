"""Our two estimators, and the public functions that take an estimator."""
