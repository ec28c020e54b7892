"""Scoring pose estimates by the protocols of the T-LESS paper and of BOP."""
