"""Checking a dataset's files and its ground truth."""
