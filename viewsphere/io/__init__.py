"""Reading and writing files: text, images, meshes and point clouds."""
