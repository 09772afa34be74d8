"""All that is known of earlier releases' files.

Each module turns one kind of file into today's format, as plain data, when the file is opened. A
JSON file's `upgrade` is given to `support.files.load_json`. The rest of the code knows only
today's formats, which docs/formats.md lists.
"""
