"""Results as sentences, tables, pictures and pages."""
