"""Models without CAD: choosing the object, its silhouettes, and one closed body from its views."""
