"""What the loader promises for every source. `sources.py` says how to add one."""
