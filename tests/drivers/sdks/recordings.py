import os
from pathlib import Path

DATA = Path(os.environ["VIEWSPHERE_SDK_RECORDINGS"])
