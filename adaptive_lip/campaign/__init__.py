"""Running the simulator, and keeping what it returns."""
