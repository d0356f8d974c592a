"""The logs: what both share, and a folder for each database."""
