"""Results of any origin and age, read into one kind of record."""
