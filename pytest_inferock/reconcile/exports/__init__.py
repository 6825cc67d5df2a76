"""Reads export files into one `statement.Statement`."""
