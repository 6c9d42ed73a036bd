"""Reading and writing table files. The entry points are ``reader.open_table`` and ``writer.write_table``."""
