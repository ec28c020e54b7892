cx: 130
cy: 106
fx: 310
fy: 310
height: 216
width: 256
