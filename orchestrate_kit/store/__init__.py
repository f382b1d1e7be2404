"""The DuckDB journal, its migrations and the encoding of values."""
