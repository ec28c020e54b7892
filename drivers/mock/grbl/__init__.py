"""Imitations of turntable controllers, for the real drivers to talk to."""
