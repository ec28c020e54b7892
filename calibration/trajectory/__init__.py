"""Camera poses that are given, checked and refined against the features of the scene."""
