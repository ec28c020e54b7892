"""One board of each kind, as its file states it."""

FORMS = {
    "charuco.yaml": "board: charuco\ndictionary: DICT_6X6_250\nsquares: 5x7\nsquare: 40\nmarker: 20\n",
    "grid.yaml": "board: grid\ndictionary: DICT_6X6_250\nmarkers: 5x7\nmarker: 35\ngap: 5\n",
    "april.yaml": "target_type: 'aprilgrid' #type\ntagCols: 6\ntagRows: 6\ntagSize: 0.088\ntagSpacing: 0.3\n",
}
