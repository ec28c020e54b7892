"""Rigid registration: point-to-plane ICP, and the global search for poses."""
