"""A recording's models and object poses: finding, storing and editing them."""
