"""What release 0.1.0 stored or promised must keep working.

That release wrote everything in `samples/`, so never write one again: add the samples of a later release
beside them. The times in the tables were scripted. These tests use the public API alone.
"""

from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")
ROOT = Path(__file__).parents[2]
