"""From a project's dependency file to a recipe, with no network.

A reader for each format fills a `Draft` with what the file says. `translate` makes a recipe of
that, and `advice` judges the recipe against the tables.
"""
