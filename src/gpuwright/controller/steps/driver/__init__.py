"""The `driver` step."""
