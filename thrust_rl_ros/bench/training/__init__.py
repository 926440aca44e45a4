"""How fast training is, beside Stable-Baselines3, rsl-rl-lib and bare MuJoCo."""
