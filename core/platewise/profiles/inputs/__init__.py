"""Reading the tables of instruments and other programs as profiles."""
