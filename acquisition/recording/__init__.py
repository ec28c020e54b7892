"""A recording: its raw frames and journal, and the calibration and camera poses derived from them."""
