"""The Metal backend. The kernels, and their launches through MLX, are in the package `metal_mlx`."""
