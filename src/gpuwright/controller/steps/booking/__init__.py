"""The `booking` step."""
