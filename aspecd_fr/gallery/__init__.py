"""People, their consent and their protected templates, in a file or on a server."""
