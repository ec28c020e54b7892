"""The dataset formats, behind one protocol."""
