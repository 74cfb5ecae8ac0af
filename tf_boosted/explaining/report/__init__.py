"""A model as one page of HTML."""
