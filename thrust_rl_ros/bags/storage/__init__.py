"""The file formats that hold a bag's messages."""
