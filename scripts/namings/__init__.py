"""Scores `tensorkeep fit` on the names that real code bases give to one architecture."""
