"""The `device_plugin` step."""
