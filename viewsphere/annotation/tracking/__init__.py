"""Checking each instance in each view, and following one that has moved."""
