"""Small functions of X, y and the weights that decide a fit.

The device reduces each batch of rows. The host merges the results in float64, so the
device needs no float64. A summary is cached with X, and must not be written to.
"""
