"""Launches of the row-wise kernels, which softmax runs on."""
