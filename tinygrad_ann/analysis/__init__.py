"""A recorded graph as facts, with no drawing."""
