"""Finding and opening files: paths, compression and remote storage."""
