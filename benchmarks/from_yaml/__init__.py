"""A user's own command as a benchmark, described in a YAML file."""
