"""The release. It is apart from the package's root, which the tuner may not import."""

__version__ = "0.1.0"
