"""Other programs' formats, each with its reader beside its writer. Nothing else knows their keys."""
