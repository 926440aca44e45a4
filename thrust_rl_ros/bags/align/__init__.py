"""Turns a bag's messages into steps at a policy's rate."""
