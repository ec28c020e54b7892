"""Finding a model's symmetries, and the poses in which it nearly repeats itself."""
