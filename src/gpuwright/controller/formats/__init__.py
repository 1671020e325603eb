"""Reads and edits file formats. Nothing here knows about hosts or steps."""
