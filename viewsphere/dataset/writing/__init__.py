"""Adding sequences and models to a dataset, whole or not at all."""
