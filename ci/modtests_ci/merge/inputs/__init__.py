"""Reading what a merge is given: `search` the paths, then the `uploads` and the `junit` files."""
