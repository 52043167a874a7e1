"""The questions that can be asked of a simulator, one file each."""
