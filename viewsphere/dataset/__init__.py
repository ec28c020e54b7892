"""T-LESS and BOP datasets, and point clouds."""
