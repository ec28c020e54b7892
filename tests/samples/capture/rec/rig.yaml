format_version: 1
sensors:
  canon:
    driver: mock-still
    settings:
      serial: canon
    camera: camera.yaml
    depth_scale: 0.1
table:
  driver: mock
  settings: {}
  settle: 0.3
  direction: null
field: field.cfg
family: null
calibration: null
warm_up: null
processes: false
checks:
  attempts: 4
  timeout: 20.0
  min_markers: 3
  angle_tolerance: 1.0
  elevation_tolerance: 4.0
  parts_tolerance: 0.7
  max_blur: 3.0
  exposure: true
