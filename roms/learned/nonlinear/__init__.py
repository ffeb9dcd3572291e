"""Learned vector fields: polynomial and neural. Their forecasts take adaptive steps."""
