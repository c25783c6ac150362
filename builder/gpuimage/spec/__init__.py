"""The files that users write and keep: recipes, locks and site files, as frozen data."""
