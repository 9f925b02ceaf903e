"""The commands of `python -m ringload`."""
