"""The record of a transfer, and those who log or forbid it."""
