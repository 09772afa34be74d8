"""Search spaces: one file for each, and what they share."""
