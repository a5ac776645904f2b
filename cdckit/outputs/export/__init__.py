"""Results as files, with their values intact."""
