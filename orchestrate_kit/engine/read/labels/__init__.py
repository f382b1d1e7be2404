"""People's labels for the input rows of a fan-out. They are kept beside the results, and never change them."""
