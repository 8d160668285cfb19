"""How a bag reads its rows: from floats or codes, in place or fetched from other devices."""
