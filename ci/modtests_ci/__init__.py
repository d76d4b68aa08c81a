"""Plan, shard, run and merge any pytest suite. Imports neither torch nor `modtests`.

Workers import this package before pytest starts, too early for it: PYTEST_DONT_REWRITE
"""
