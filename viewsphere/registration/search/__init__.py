"""The one search for known objects in posed views. `annotate` gives it many views, and `localize` one."""
