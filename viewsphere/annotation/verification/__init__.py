"""Deciding whether the images confirm a pose."""
