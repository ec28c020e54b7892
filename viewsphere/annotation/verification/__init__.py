"""Hypothesis verification: deciding whether the images confirm a pose."""
