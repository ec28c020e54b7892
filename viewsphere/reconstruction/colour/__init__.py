"""Shapes from colour images alone, for cameras without depth.

`shape` runs the steps. `edge_stereo` places the `edgels` in space, and `draping` makes a first solid of them.
The `ground` and the things' colours give each pixel its odds of being `foreground`, and those give the
`occupancy`. `carving` cuts the visual hull with the lines of sight, a `membrane` draws it tight, and
`confirmation` checks the result. Its `drawn_depth` is then fused like measured depth.
"""
