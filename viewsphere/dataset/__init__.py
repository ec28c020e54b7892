"""Reading, writing, checking and converting 6D-pose datasets."""
