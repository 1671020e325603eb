"""The `runtime` step."""
