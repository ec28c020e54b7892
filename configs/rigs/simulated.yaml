# T-LESS's three sensors and a turntable, all simulated. It is ready to capture.
format_version: 1
field: field.cfg
sensors:
  primesense: {driver: mock-structured-light, camera: primesense.yaml}
  kinect: {driver: mock-time-of-flight, camera: kinect.yaml}
  canon: {driver: mock-still, camera: canon.yaml}
table:
  driver: mock
  settings: {speed: 20}
  settle: 0.3

# The truth, which no recording gets a copy of.
simulation:
  driver: mock
  settings:
    seed: 0
    field: field.cfg
    real_time: false
    # The camera files hold for this scale. For another, run `viewsphere init --scale` again.
    scale: 1
