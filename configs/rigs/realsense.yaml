# One RealSense, and a GRBL turntable whose X axis counts degrees. Run `viewsphere doctor` first.
format_version: 1
field: field.cfg
sensors:
  realsense:
    driver: realsense
    # Until a camera file is named here, the factory intrinsics are used.
    # camera: realsense.yaml
table:
  driver: grbl
  settings: {port: /dev/ttyUSB0, speed: 20}
  settle: 0.3
