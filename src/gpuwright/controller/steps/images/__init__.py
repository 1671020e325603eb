"""The `images` step."""
