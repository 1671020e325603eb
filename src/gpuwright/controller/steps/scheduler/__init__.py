"""The `scheduler` step."""
