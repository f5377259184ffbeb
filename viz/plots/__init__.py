"""The pictures that matplotlib draws. Graphviz draws the others."""
