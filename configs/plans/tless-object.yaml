# A T-LESS training object: 1,296 views. The negative rings are taken with the object turned over.
format_version: 1
kind: object
elevations: [85, 75, 65, 55, 45, 35, 25, 15, 5, -5, -15, -25, -35, -45, -55, -65, -75, -85]
azimuth_step: 5
