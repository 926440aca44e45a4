"""Vectorised environments for training."""
