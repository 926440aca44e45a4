# The trainer node's parameters, at their defaults.
/**:
  ros__parameters:
    # A YAML file, the name of a shipped recipe, or improve.
    recipe: ""
    # The run's folder; by default runs/NAME. For improve, the new policy.
    out: ""
    # The robot's model: for walk, climb and improve, or in place of a recipe's.
    robot: ""
    # For improve: fit and search less, and do not fine-tune.
    quick: false
    # Changes to the recipe: key=value pairs, quoted as in a shell.
    overrides: ""
