"""What a recording says about a policy and about the simulator."""
