"""The model file format, its declared schema and its migrations."""
