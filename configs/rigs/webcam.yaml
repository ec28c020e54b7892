# A webcam on a tripod, and a table that is turned by hand. Capture with `--azimuth-step 15` or more.
# Make the camera file with `viewsphere calibrate intrinsics`, then run `viewsphere doctor`.
format_version: 1
field: field.cfg
sensors:
  webcam:
    driver: uvc
    settings: {device: 0}
    camera: webcam.yaml
table:
  driver: manual
  settle: 0.5
  direction: clockwise
checks:
  # What a hand can hit. Each frame is posed by its markers, so accuracy does not suffer.
  angle_tolerance: 4
  elevation_tolerance: 7
