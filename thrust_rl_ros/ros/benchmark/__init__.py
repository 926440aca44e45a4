"""The nodes of `bench latency`: a robot that measures, and the two baselines of the policy node."""
