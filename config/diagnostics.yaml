# For diagnostic_aggregator, without which rqt_robot_monitor stays empty.
# In a namespace such as /robot1, names start with "robot1 policy: ". Change `expected` to match.
/**:
  ros__parameters:
    path: thrust_rl_ros
    policy:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Policy
      contains: ["policy: "]
      # These stay visible, as stale, when the node is dead.
      expected: ["policy: Policy", "policy: Safety", "policy: Device", "policy: Timing", "policy: Input joint_states"]
      timeout: 5.0
    unitree:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Unitree
      contains: ["unitree: "]
      discard_stale: true
      timeout: 5.0
    trainer:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Trainer
      contains: ["trainer: "]
      discard_stale: true
      timeout: 5.0
