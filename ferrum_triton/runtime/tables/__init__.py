"""Tuned configs as data: what an entry covers, the file format, and where tables are found."""
