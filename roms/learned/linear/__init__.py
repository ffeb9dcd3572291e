"""Linear dynamics, with or without a memory. Their forecasts need no time step."""
