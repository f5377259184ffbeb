"""A model, neuron by neuron or layer by layer."""
