"""What the commands give out: text, JSON and columns of results."""
