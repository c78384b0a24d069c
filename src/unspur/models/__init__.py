"""Any source of a model becomes one Classifier, and goes back to files. Only this package knows the model libraries."""
