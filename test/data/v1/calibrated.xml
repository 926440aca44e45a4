<mujoco model="MuJoCo Model">
  <compiler angle="radian" />

  <option timestep="0.005" />

  <worldbody>
    <body pos="0 0 1">
      <joint name="rail" type="slide" axis="1 0 0" />
      <geom size="0.05" mass="0.1" />
    </body>
  </worldbody>

  <actuator>
    <general joint="rail" />
  </actuator>

  <custom>
    <numeric name="thrust_rl_ros/version" size="1" data="1" />
    <numeric name="thrust_rl_ros/delay" size="1" data="0.00016139" />
    <numeric name="thrust_rl_ros/motor_strength" size="1" data="1.00572" />
  </custom>
</mujoco>
