"""One attempt at a call, by the route and at the place that were decided."""
