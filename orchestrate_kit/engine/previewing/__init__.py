"""What a run would do and cost, found without doing it."""
