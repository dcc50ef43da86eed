"""Random geometric and color transformations of training images."""
