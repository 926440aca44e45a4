"""The newest sample of each sensor topic, and which samples to step on."""
