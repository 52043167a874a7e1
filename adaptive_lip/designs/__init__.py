"""Layouts of runs that will reach a goal, and forecasts of how many they take."""
