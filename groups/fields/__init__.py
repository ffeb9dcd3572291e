"""The action of groups on sampled fields."""
