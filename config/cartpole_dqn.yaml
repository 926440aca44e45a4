# Gymnasium's CartPole with Double DQN.
version: 1
algorithm: dqn
environment: CartPole-v1
steps: 80000
num_envs: 8
network: {hidden: [128, 128], activation: relu}
dqn:
  rollout_steps: 16
  updates: 24
  batch_size: 128
  learning_rate: 1e-3
  schedule: linear
  n_step: 5
  # Falls are rare and their errors large. A small delta would all but ignore them.
  huber_delta: 50
  prioritised: true
  # Held actions carry the cart towards the ends of its rail, which it must learn to avoid.
  hold_steps: 3
  final_epsilon: 0.1
  max_gradient_norm: 10
validation: {episodes: 50}
