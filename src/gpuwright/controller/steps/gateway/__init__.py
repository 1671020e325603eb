"""The `gateway` step."""
