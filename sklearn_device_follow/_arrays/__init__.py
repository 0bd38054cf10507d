"""Move arrays between libraries and devices. Nothing here knows scikit-learn."""
