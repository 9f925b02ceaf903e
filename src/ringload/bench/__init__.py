"""Measure a loader, and say what limits it: `python -m ringload.bench`."""
