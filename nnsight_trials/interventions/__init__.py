"""What is done to the activations: operations, directions and their controls, and doses."""
