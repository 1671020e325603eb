"""The node agent: compares each pod's use of a card with what the pod booked."""
