"""The `cluster` step."""
