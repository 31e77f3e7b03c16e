"""Runs the Triton kernels on torch tensors: compiled on NVIDIA GPUs, or in Triton's interpreter."""
