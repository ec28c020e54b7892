format_version: 1
kind: scene
number: 1
elevations:
- 60.0
- 40.0
azimuth_step: 180.0
mode: stepped
spin_speed: null
snapshots: 0
