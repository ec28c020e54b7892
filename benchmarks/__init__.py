"""Timings and accuracy beside peers: `python -m benchmarks [NAME...] [--large]`.

A peer that is not set up is left out. These environment variables name the peers and further data:

- TOOLKIT_PYTHON, BOP_TOOLKIT, TLESS_TOOLKIT: an interpreter for bop_toolkit and the T-LESS toolkit, and their
  checkouts. bop_toolkit renders with Mesa's software OpenGL.
- OPEN3D_PYTHON: an interpreter with Open3D.
- PCL_LCCP: the program built from peers/pcl_lccp.cpp.
- VIEWSPHERE_POSE_SETS=FOLDER,...: BOP datasets for `real_annotation`.
- VIEWSPHERE_TRACED_SETS=FOLDER,...: path-traced scenes for `colour_annotation`.
- VIEWSPHERE_BOARD_SETS=FOLDER:8x6,...: checkerboard pictures for `intrinsics`.
"""
