"""From frames that were found on a sketch to frames that fit all the data."""
