"""A whole rig's calibration: solving it from shots, its scale, and its stored form."""
