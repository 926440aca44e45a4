version: 1
name: cart_pole_robot_ppo
algorithm: ppo
environment_options: {}
history: 1
steps: 128
num_envs: 2
seed: 0
device: cpu
threads: 1
metrics: []
bags: []
task:
  robot: cart_pole.xml
  keyframe: ''
  physics_dt: 0.005
  episode_seconds: 1.0
  policy:
    control_dt: 0.02
    default_position: 0
    kp: 0
    kd: 0
    damping_kd: [5, 0]
    limits:
      velocity: [6, 30]
    observation:
    - {term: joint_position}
    - {term: joint_velocity}
    - {term: last_action, history_length: 2}
    action: {mode: effort, scale: 10}
  commands:
    forward: [0.0, 0.0]
    sideways: [0.0, 0.0]
    turn: [0.0, 0.0]
    seconds: [3.0, 8.0]
    standing_share: 0.1
    zero_share: 0.25
  feet: []
  rewards:
    alive: 2
    upright:
      term: hold_pose
      joints: [hinge]
      width: 0.2
      weight: 1
    centred:
      term: hold_pose
      joints: [slider]
      width: 0.6
      weight: 2
    effort: -0.003
  floor_rewards: false
  terminations:
    fallen:
      term: strayed
      joints: [hinge]
      distance: 0.5
    off_the_rail:
      term: strayed
      joints: [slider]
      distance: 1.4
  privileged: [dynamics]
  start: {joint_position: 0.1, joint_velocity: 0.2}
  randomise:
    mass: [0.8, 1.2]
    payload: [0.0, 0.0]
    centre_of_mass: 0.0
    friction: [1.0, 1.0]
    motor_strength: [0.8, 1.2]
    delay: [0.0, 0.03]
    push: 0.4
    push_seconds: [1.0, 4.0]
    noise: {joint_position: 0.002, joint_velocity: 0.02, orientation: 0.0, angular_velocity: 0.0, linear_acceleration: 0.0,
      linear_velocity: 0.0}
network:
  hidden: [4]
  activation: relu
  normalise: true
ppo: {rollout_steps: 16, batch_size: 256, learning_rate: 0.0003, max_gradient_norm: 1.0, discount: 0.99, schedule: linear,
  target_kl: 0.02, epochs: 2, gae_lambda: 0.95, clip: 0.2, value_weight: 0.5, entropy_weight: 0.0, initial_std: 1.0, scale_rewards: false,
  mirror: false, held_out: 0.0, warm_up_share: 0.1}
validation: {times: 2, episodes: 3, test_episodes: 3}
alarms: {kl: 0.15, exploration: 0.05, stall_seconds: 30.0, stall_validations: 8}
