"""A file per method, over one network loop and one batched head fitter."""
