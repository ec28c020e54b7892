"""The BOP layout, and what it holds beyond images and poses."""
