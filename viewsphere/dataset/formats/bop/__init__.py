"""What a BOP dataset holds beyond images and poses."""
