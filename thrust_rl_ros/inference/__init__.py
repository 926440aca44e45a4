"""State in, targets out. Needs numpy and ONNX Runtime, and neither ROS nor torch."""
