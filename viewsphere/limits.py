"""Sizes past which input is refused before it is decoded. docs/input-files.md lists them for users."""

MAX_IMAGE_PIXELS = 160_000_000
MAX_IMAGE_SIDE = 32_000
MAX_MESH_BYTES = 1 << 30
MAX_MESH_FACES = 10_000_000
MAX_MESH_COORDINATE = 1e9
MAX_MARKERS = 4096
MAX_TEXT_BYTES = 256 << 20
MAX_NESTING = 32
MAX_YAML_VALUES = 5_000_000
MAX_VIEWS = 100_000
