"""From measured snapshots to something that can be fitted: units, outliers, gaps and coarse grids."""
