"""One driver per kind of turntable controller."""
