"""A trained ensemble: its arrays, its saved form, and ways to run and inspect it."""
