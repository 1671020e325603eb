"""The import path that deploy scripts use."""
