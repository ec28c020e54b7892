from .recording import Recording as Recording
