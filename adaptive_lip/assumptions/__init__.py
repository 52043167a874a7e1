"""What the user knows about the simulator, and the corridor that follows from it."""
