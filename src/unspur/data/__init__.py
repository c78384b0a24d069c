"""Folders, tables and torch Datasets become rows; rows are checked and divided into splits."""
