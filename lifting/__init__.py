"""The layer for lifting fields to groups, between `groups` and `bases`. It has no public names yet."""
