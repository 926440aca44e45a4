"""Tries a policy in MuJoCo, under the supervisor, before it meets the robot."""
