"""Moving an existing app over: converting its store, and advising its new threshold."""
