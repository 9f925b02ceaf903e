"""Parquet files, read directly cell by cell or decoded into windows."""
