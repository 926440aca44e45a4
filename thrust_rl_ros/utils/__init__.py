"""Helpers that know nothing of policies. This file imports nothing, because the launch files use some of them."""
