"""The three array libraries behind one interface. Each is imported only once the caller has."""
