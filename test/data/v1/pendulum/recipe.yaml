version: 1
name: pendulum_ppo
algorithm: ppo
environment: Pendulum-v1
environment_options: {}
history: 1
steps: 256
num_envs: 2
seed: 0
device: cpu
threads: 1
metrics: []
bags: []
network:
  hidden: [4]
  activation: tanh
  normalise: true
ppo: {rollout_steps: 32, batch_size: 256, learning_rate: 0.002, max_gradient_norm: 1.0, discount: 0.95, schedule: adaptive,
  target_kl: 0.02, epochs: 10, gae_lambda: 0.95, clip: 0.2, value_weight: 0.5, entropy_weight: 0.0, initial_std: 1.0, scale_rewards: true,
  mirror: false, held_out: 0.0, warm_up_share: 0.1}
validation: {times: 2, episodes: 3, test_episodes: 3}
alarms: {kl: 0.15, exploration: 0.05, stall_seconds: 30.0, stall_validations: 8}
