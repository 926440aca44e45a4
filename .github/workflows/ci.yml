name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  without-ros:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  ros:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, kilted]
    container: ros:${{ matrix.distro }}-ros-base
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/thrust_rl_ros
      - name: Install
        run: |
          . /opt/ros/${{ matrix.distro }}/setup.bash
          apt-get update
          rosdep update --rosdistro "$ROS_DISTRO"
          rosdep install --from-paths src --ignore-src -y
          make -C src/thrust_rl_ros setup RUNTIME=cpu
      - name: Build
        run: |
          . /opt/ros/${{ matrix.distro }}/setup.bash
          src/thrust_rl_ros/.venv/bin/python -m colcon build --packages-select thrust_rl_ros
      - name: Test, with the launch files
        run: |
          . install/setup.bash
          # The launch tests would skip without it.
          src/thrust_rl_ros/.venv/bin/python -c 'import launch_pytest'
          make -C src/thrust_rl_ros test
