"""The assumptions about scikit-learn's internals that no single family owns."""
