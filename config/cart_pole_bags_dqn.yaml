# Learns to balance from a cart's recordings alone. Give bags=; see docs/train-on-bags.md.
version: 1
algorithm: dqn
steps: 60000
num_envs: 32
network: {hidden: [128, 128], activation: relu}
dqn:
  rollout_steps: 8
  updates: 32
  batch_size: 256
  learning_rate: 1e-3
  schedule: linear
  discount: 0.98
  max_gradient_norm: 10
from_bags: {share: 1, conservative_weight: 0.01}
validation: {times: 4, episodes: 64, test_episodes: 256}

task:
  robot: cart_pole.xml
  episode_seconds: 10
  policy:
    control_dt: 0.02
    default_position: 0
    kp: 0
    kd: 0
    damping_kd: [5, 0]
    limits: {velocity: [6, 30]}
    observation:
      - {term: joint_position}
      - {term: joint_velocity}
      # These are still on their way to the motor when there is a delay.
      - {term: last_action, history_length: 2}
    action:
      mode: effort
      scale: 10
      table: [[-1], [-0.3], [0], [0.3], [1]]
  rewards:
    alive: 2
    upright: {term: hold_pose, joints: [hinge], width: 0.2, weight: 1}
    centred: {term: hold_pose, joints: [slider], width: 0.4, weight: 2}
    # Brief tries never reach the rail's ends, so a log of them cannot show what speed leads to.
    speed: {term: joint_speed, joints: [slider], weight: -1}
  terminations:
    fallen: {term: strayed, joints: [hinge], distance: 0.5}
    off_the_rail: {term: strayed, joints: [slider], distance: 1.4}
  start: {joint_position: 0.1, joint_velocity: 0.2}
  randomise:
    noise: {joint_position: 0.002, joint_velocity: 0.02}
