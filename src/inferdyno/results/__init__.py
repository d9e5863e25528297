"""Stored runs, read back as figures. Everything that is shown or decided starts here."""
