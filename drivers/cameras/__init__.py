"""One driver per camera SDK. An SDK is imported only when its camera opens."""
