"""Reads bags of every storage format, damaged ones too, without ROS."""
