# Balances models/cart_pole.xml from its positions alone. Without memory, nothing tells it how fast the pole falls.
version: 2
algorithm: ppo
steps: 600000
num_envs: 64
network: {hidden: [32], memory: gru, memory_size: 32}
ppo: {rollout_steps: 24, batch_size: 384, epochs: 4, learning_rate: 3e-3, discount: 0.98, initial_std: 0.5}
validation: {times: 5, episodes: 64, test_episodes: 256}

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
    observation: [joint_position]
    action: {mode: effort, scale: 10, clip: [-1, 1]}
  rewards:
    alive: 2
    upright: {term: hold_pose, joints: [hinge], width: 0.2, weight: 1}
    centred: {term: hold_pose, joints: [slider], width: 0.6, weight: 2}
    effort: -0.003
  terminations:
    fallen: {term: strayed, joints: [hinge], distance: 0.5}
    off_the_rail: {term: strayed, joints: [slider], distance: 1.4}
  privileged: [joint_velocity]
  start: {joint_position: 0.1, joint_velocity: 0.2}
  randomise:
    mass: [0.8, 1.2]
    delay: [0, 0.01]
