"""Measuring where the markers really are."""
