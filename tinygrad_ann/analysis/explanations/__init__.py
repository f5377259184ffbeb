"""A pass in words: derivations, tables, sentences and marking."""
