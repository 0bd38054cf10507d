"""Carry out the policy's decisions: move the arguments, run, and move the output."""
