"""What a robot is asked to do: rewards and terminations, each declaring the signals that it needs."""
