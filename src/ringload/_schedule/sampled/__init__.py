"""The schedule that follows a sampler or batch sampler, which runs in the trainer."""
