"""A profile for each board, the service unit and the config.txt lines. Installed with the package."""
