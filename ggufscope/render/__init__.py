"""A small document model and its writers. All escaping lives here."""
