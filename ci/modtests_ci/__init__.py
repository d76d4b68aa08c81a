"""Plan, shard, run and merge any pytest suite. Imports neither torch nor `modtests`."""
