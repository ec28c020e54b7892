# One Azure Kinect or Femto, and a GRBL turntable whose X axis counts degrees. Run `viewsphere doctor` first.
format_version: 1
field: field.cfg
sensors:
  kinect:
    driver: azure-kinect
    settings: {resolution: 1080p, depth_mode: NFOV_UNBINNED}
    # Until a camera file is named here, the factory intrinsics are used.
    # camera: kinect.yaml
table:
  driver: grbl
  settings: {port: /dev/ttyUSB0, speed: 20}
  settle: 0.3
