"""Column typing, table encoding, robust scales and target transforms."""
