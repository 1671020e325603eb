"""Stand-ins for k3s and RKE2, which no package registry has. docs/lab.md says what they do and leave out."""
