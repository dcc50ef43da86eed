"""The file formats and parsers behind ``read_table``."""
