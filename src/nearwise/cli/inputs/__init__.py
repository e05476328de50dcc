"""What the commands take in: options, tables and saved models."""
