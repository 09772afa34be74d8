"""Reports for the terminal, Markdown and HTML."""
