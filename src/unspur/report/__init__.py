"""Pictures for the user."""
