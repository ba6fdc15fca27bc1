"""Exports with a message in each row: CSV, xlsx, Parquet, and flat or nested JSON."""
