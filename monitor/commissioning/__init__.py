"""Setting a site up: `init` and `check`."""
