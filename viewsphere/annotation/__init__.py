"""Ground-truth object poses from posed views. `instances` holds the entry points.

A global or a local search proposes poses, `verification` decides which of them to trust, `fitting` refines
them on all views, and `tracking` checks them in each view and follows an instance that moved.
"""
