"""The steps that the commands share: from checked inputs, through a method, to a saved and scored model."""
