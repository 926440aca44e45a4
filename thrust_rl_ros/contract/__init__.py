"""What a policy sees and does, and the file that says so."""
