"""The supervisor: modes, guards, limits and what they report, without ROS."""
