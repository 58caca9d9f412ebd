"""Stand-ins for the SDK's libraries, written from their documentation, in Python or in CSL."""
