"""Users' rows and arguments: converting, storing and saving them."""
