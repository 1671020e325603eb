"""The node agent: sets what each pod uses of a card against what it booked."""
