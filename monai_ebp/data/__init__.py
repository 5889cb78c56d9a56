"""Reading and writing scans, films and data sets."""
