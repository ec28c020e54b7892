"""Transforms, cameras, meshes and the renderer."""
