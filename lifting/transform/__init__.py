"""The linear maps behind `Lift`."""
