# Gymnasium's Hopper with PPO.
version: 1
algorithm: ppo
environment: Hopper-v5
steps: 1000000
num_envs: 8
ppo:
  rollout_steps: 250
  batch_size: 200
  learning_rate: 5e-4
  discount: 0.99
  max_gradient_norm: 0.5
  scale_rewards: true
validation: {times: 10, episodes: 10, test_episodes: 50}
