# A T-LESS test scene: 504 views.
format_version: 1
kind: scene
elevations: [75, 65, 55, 45, 35, 25, 15]
azimuth_step: 5
