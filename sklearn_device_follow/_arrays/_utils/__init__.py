"""Helpers that know nothing of arrays, for all the tiers."""
