"""One reader for each mesh format. Each puts a file into the form that trimesh reads rightly."""
