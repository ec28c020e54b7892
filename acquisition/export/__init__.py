"""Writing datasets from recordings."""
