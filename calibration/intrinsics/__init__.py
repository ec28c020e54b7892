"""Lens calibration from pictures of a checkerboard or a ChArUco board."""
