"""What runs a schedule: the executor and its worker pool in the trainer, and the workers."""
