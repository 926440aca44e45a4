# The trainer node's parameters, at their defaults. docs/reference.md explains each.
/**:
  ros__parameters:
    recipe: ""
    out: ""
    overrides: ""
