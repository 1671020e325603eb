"""Planning the driver step: which driver the cards need, where it comes from, and how it gets there."""
