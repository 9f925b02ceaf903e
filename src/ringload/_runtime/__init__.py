"""What runs in the trainer: it orders batches, watches the workers, and keeps the place."""
