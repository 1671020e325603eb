"""The `extender` step."""
