"""The `teams` step."""
