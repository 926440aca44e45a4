"""Recordings, as MCAP bags."""
