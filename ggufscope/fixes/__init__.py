"""`fix`: plans changes to metadata, writes them, and reports them."""
