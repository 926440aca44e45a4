"""Robot interfaces: joint commands as the messages that a motor driver takes."""
