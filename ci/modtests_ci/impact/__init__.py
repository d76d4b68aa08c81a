"""Which tests a change can affect.

`tracing` watches the tests run, `sealing` adds what the source shows, and `combining` makes one
map of the shards' traces. `changes` says what differs from it, and `choosing` whom that reaches.
"""
