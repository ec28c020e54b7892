# The sensors of T-LESS on one jig that is tilted by hand, and a GRBL turntable.
# Make each camera file with `viewsphere calibrate intrinsics`, then run `viewsphere doctor`.
format_version: 1
field: field.cfg
sensors:
  primesense:
    driver: carmine
    settings: {size: [1280, 1024]}
    camera: primesense.yaml
  kinect:
    driver: kinect2
    camera: kinect.yaml
  canon:
    driver: gphoto2
    camera: canon.yaml
table:
  driver: grbl
  settings: {port: /dev/ttyUSB0, speed: 20}
  settle: 0.3
