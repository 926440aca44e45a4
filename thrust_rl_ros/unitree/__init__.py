"""Unitree's robots: their data, their messages, and both ends of their protocol, without ROS."""
