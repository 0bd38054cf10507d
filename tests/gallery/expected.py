"""Which examples CI runs, and which are known to differ."""

# The gallery's folders whose estimators can work on a device.
FAMILIES = ("cluster", "covariance", "decomposition", "linear_model", "neighbors")

SAMPLE = ()

# For each example: the variables that differ, by the start of their names, and why.
DIFFERENCES = {}
