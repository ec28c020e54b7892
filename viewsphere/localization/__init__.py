"""Baseline pose estimators for one RGB-D image."""
