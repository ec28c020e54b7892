"""What each page of the console can ask for. `Page.method` answers at /api/page/method."""
