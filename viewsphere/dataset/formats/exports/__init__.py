"""The formats that are only written, each for one family of methods, and what they share."""
