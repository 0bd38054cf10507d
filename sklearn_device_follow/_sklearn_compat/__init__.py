"""Every assumption about scikit-learn's internals. Each has a test."""
