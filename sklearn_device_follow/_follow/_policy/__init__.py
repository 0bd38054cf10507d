"""Decide where a call runs. Nothing here moves an array or patches anything."""
