"""The host's memory and cores, and what a search caches."""
