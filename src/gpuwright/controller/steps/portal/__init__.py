"""The `portal` step."""
