"""Layouts of runs that will meet a requirement, and forecasts of how many they take."""
