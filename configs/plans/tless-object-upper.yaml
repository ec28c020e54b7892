# A T-LESS training object that looks the same from below: 648 views.
format_version: 1
kind: object
elevations: [85, 75, 65, 55, 45, 35, 25, 15, 5]
azimuth_step: 5
