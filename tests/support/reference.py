"""Where the reference inputs lie: beside the checkout."""

from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"
