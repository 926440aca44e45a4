"""Experiments on learning from recordings. Each keeps its files in a folder, and goes on where it was stopped."""
