"""The supervisor: modes, guards and policies, without ROS."""
