"""Frames that were taken some other way, and importing them into a recording."""
