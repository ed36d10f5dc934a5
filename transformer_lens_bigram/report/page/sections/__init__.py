"""What the report finds and shows for each kind of result."""
