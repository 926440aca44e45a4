"""What a run measures about itself, and where that is shown."""
