"""Searches and point sets in the unit cube."""
