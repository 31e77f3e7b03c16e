"""What runs a primitive: Triton kernels, Metal kernels, or the portable path."""
