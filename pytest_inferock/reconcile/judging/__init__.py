"""Rules on each line of a statement: `by_call` where it names calls, else `by_day`, which falls back on `by_rate`."""
