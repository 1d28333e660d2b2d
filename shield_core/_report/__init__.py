"""Reports on results: events and statistics, the evidence for a value, and scores and rows."""
