# Gymnasium's Pendulum with PPO.
version: 1
algorithm: ppo
environment: Pendulum-v1
steps: 200000
num_envs: 16
ppo:
  rollout_steps: 128
  batch_size: 256
  learning_rate: 2e-3
  discount: 0.95
  scale_rewards: true
validation: {times: 10, episodes: 50}
