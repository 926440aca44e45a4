"""Policies from other frameworks: one module for each."""
