"""Splitting an RGB-D frame of a table top into objects that were never seen before."""
