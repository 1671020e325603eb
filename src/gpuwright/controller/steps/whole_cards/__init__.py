"""The `whole_cards` step."""
