"""The array operations behind the layers."""
