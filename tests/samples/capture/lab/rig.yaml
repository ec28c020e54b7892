field: field.cfg
sensors:
  canon:
    driver: mock-still
    settings:
      serial: canon
    camera: camera.yaml
table:
  driver: mock
checks: {}
processes: false
simulation:
  driver: mock
  settings:
    field: field.cfg
    distance: 560
    sensors:
      canon:
        camera:
          width: 256
          height: 216
          fx: 310
          fy: 310
          cx: 130
          cy: 106
    table:
      diameter: 360
      free_diameter: 190
      rim_height: 0
    scenes:
      1:
      - 2
