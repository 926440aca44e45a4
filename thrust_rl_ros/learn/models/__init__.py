"""The networks, and their way to and from ONNX."""
