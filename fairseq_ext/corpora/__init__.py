"""Files on disk as ragged arrays, and the cache of what is derived from them."""
