# One fixed, simulated Kinect above a table of household things, for `viewsphere capture --snapshots`.
format_version: 1
sensors:
  kinect:
    driver: mock-structured-light
    settings: {serial: kinect}
    camera: kinect.yaml
    depth_scale: 1

# The truth, which no recording gets a copy of.
simulation:
  driver: mock
  settings:
    seed: 0
    stage: tabletop
    distance: 1150
    elevation: 48
    sensors:
      kinect:
        camera: {width: 640, height: 480, fx: 525, fy: 525, cx: 319.5, cy: 239.5}
        depth_slope: 1
        depth_offset_mm: 0
        depth_noise_mm: 1
    # The camera file holds for this scale. For another, run `viewsphere init --scale` again.
    scale: 1
