"""Fitting an instance's pose to depth and colour contours."""
