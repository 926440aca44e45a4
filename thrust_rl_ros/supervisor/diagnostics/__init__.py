"""What the supervisor reports. Nothing here stops the robot."""
