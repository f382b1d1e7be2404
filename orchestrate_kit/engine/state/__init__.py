"""What is known of a plan, in memory, and its way to and from the journal."""
