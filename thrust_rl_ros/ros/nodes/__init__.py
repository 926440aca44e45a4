"""The policy, simulator and trainer nodes."""
