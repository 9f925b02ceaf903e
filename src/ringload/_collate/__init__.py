"""How rows become a batch in a slot, and how the slot describes it."""
