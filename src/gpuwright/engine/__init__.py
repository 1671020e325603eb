"""The import paths that deploy scripts and pyinfra use."""
