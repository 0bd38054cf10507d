"""Make scikit-learn's own code follow X to its device."""
