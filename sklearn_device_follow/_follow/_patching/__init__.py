"""Reversible patches that lead calls of scikit-learn and joblib to the executor."""
