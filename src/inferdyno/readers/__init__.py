"""Users' files, read a row at a time, whatever their size."""
