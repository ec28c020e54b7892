"""The browser console: a local server over the Python API, and the page in static/."""
