"""Which samples make up each batch: our own order, samplers, and the ranks' shares."""
