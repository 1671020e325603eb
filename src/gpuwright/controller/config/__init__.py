"""The inventory and the settings."""
