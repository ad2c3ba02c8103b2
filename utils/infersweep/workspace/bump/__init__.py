"""`infersweep bump`: newer images for master configs, what they would change, and the edits that take them."""
