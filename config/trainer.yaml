# The trainer node's parameters, at their defaults.
/**:
  ros__parameters:
    # A YAML file, or the name of a shipped recipe.
    recipe: ""
    # The run's folder; by default runs/NAME.
    out: ""
    # Changes to the recipe: key=value pairs, quoted as in a shell.
    overrides: ""
