"""From the containers that users bring to the typed rows that the ops take."""
