"""The `toolkit` step."""
