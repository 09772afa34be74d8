"""A study's result: its figures, tables and wording."""
