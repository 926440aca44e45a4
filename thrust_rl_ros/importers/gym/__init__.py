"""The parts of the reader for legged_gym's descendants, whose files agree on little but their subject."""
