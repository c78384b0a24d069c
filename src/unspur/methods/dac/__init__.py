"""DaC as a method: which banks to make, the heads fitted on them, and the choice. `unspur.dac` makes the images."""
