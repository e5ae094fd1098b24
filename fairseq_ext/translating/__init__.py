"""Translates text with a checkpoint, on either engine. Only the fairseq engine needs torch."""
