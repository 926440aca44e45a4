"""Makes a policy track better on the robot that some recordings are of."""
