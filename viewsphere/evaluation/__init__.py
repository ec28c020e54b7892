"""Scores for pose estimators and segmenters."""
