"""Commands, reports and the browser console."""
