"""What every command shares: the output directory, the resume cache, run.json, the result."""
