"""Seeded sequences of faults, through the real supervisor and inference, before a judge that shares no code."""
