"""Table-top frames and their labels on disk."""
