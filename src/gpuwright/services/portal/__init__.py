"""The portal: pages, an HTTP API and an SSH address, with which researchers serve themselves."""
