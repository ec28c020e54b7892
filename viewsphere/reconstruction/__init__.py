"""Surfaces from posed views, and models of objects that have no CAD file.

`fusion` fuses a scene in a `sparse_tsdf`. `selection` picks one object from it, above its `support`. `solid`
then makes a watertight model: `evidence` holds a dense `tsdf` and the visual `hull`, `closing` and
`restoring` complete the shape by `total_variation`, and `grid` extracts it by marching cubes. `flip`
registers the two `halves` of an object that was turned over, and `texturing` paints it. Views without depth
get it from `colour`. Lengths are in millimetres.
"""
