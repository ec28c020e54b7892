"""Correcting measured depth against the marker field."""
