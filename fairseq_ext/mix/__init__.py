"""What the user asked for: corpora, directions, language tokens, shares and schedules."""
