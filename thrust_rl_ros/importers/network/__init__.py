"""Reads a network's ports, converts TorchScript, and checks the result against the original."""
