"""Pure functions from surveys and settings to changes. Every decision is made here, and no I/O."""
