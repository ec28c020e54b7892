"""Ready rigs, plans and marker fields."""
