"""Commands for reduced models."""
