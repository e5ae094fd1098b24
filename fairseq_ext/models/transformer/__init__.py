"""A functional transformer on packed tokens, over the parameters of a fairseq model."""
