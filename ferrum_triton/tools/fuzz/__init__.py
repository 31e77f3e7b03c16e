"""Calls of the public functions on torch tensors, compared with float64: random ones, and a fixed set."""
