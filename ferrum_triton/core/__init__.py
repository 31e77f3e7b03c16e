"""Plain data that every layer shares. It imports the standard library alone."""
