"""Python and shell attempts."""
