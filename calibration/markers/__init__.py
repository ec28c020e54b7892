"""Marker codes, fields and detection."""
