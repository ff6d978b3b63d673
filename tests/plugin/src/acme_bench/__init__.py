"""A plug-in with one of everything."""
