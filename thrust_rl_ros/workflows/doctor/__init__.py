"""Finds what is wrong with a live robot's sensors, from motions that the user makes by hand."""
