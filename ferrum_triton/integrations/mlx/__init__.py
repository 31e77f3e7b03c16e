"""Our ops under MLX's transforms."""
