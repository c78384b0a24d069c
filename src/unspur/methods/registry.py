"""The methods that `repair` offers, by name."""

from unspur.methods.dac import dac, dac_c

METHODS = {"dac": dac, "dac-c": dac_c}
