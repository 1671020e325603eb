"""Cards, shares and placement. It needs only the standard library, and numpy for the policy."""
