"""The `labels` step."""
