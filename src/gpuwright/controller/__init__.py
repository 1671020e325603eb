"""Code that runs on the operator's machine. docs/architecture.md gives the order of its layers."""
