"""The process that runs a shard from outside: it starts, feeds, times and journals the rest."""
