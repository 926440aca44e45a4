# The trainer node's parameters, at their defaults.
/**:
  ros__parameters:
    # A YAML file, the name of a shipped recipe, or improve.
    recipe: ""
    # The run's folder; by default runs/NAME. For improve, the new policy.
    out: ""
    # For improve: the robot's model.
    robot: ""
    # For improve: fit and search less, and do not fine-tune.
    quick: false
    # Changes to the recipe: key=value pairs, quoted as in a shell.
    overrides: ""
