"""Follow X through scikit-learn: one rule, for the switch and the wrapper."""
