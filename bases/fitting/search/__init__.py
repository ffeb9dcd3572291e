"""The global search for poses, ranks and frames."""
