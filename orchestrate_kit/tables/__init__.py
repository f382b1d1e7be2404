"""The rows of a fan-out as a table: naming and matching them, grids and groups, and the files of an export."""
