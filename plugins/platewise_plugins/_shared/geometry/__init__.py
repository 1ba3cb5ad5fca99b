"""Object geometry: convex hulls, moments, distance transforms and nested compartments.

The kernels process a whole compartment, given as the runs of `platewise.Objects`. They use coordinates
relative to each bounding box, so a result depends neither on an object's position nor on other objects.
"""
