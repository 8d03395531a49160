"""The method itself: the formats, and the objectives that choose among them."""
