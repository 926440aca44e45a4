"""Where transitions wait for an update."""
