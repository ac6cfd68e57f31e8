"""Where stored findings are sent. One file a destination."""
