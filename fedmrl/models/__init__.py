"""The model zoo: a table of names, and the modules that its rows describe."""
