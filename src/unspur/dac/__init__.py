"""The parts of Decompose-and-Compose: attribute, mask, select, compose."""
