"""Models and object poses from posed views."""
