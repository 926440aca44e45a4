"""Observation terms: the parts of which a frame is made."""
