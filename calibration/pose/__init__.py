"""The pose of a camera from a marker field."""
