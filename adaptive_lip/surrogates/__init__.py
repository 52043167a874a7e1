"""Models that stand in for the simulator, each able to enclose itself on a box."""
