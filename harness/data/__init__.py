"""Data sets, downloads, and the tables that users bring."""
