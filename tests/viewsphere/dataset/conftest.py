from tests.viewsphere.dataset.shelf import bop, real_image, tless  # noqa: F401
