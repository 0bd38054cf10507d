"""The self-check: does the library work on this machine, and does a device pay."""
