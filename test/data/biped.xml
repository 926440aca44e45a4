<mujoco model="biped">
  <!-- A waist of three hinges, an IMU off the origin, a turned chest, and legs that are not in the order of their names. -->
  <default>
    <joint axis="0 1 0" range="-90 90" armature="0.01"/>
    <geom size="0.04" mass="1"/>
    <motor ctrlrange="-40 40"/>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.6">
      <freejoint/>
      <geom/>
      <site name="imu" pos="0.04 0 -0.08"/>
      <body pos="0 -0.1 -0.1"><joint name="right_hip"/><geom/><body pos="0 0 -0.2"><joint name="right_knee"/><geom/></body></body>
      <body pos="0 0.1 -0.1"><joint name="left_hip"/><geom/><body pos="0 0 -0.2"><joint name="left_knee"/><geom/></body></body>
      <body pos="0 0 0.05">
        <joint name="waist_yaw_joint" axis="0 0 1"/>
        <geom/>
        <body name="torso_link" pos="-0.01 0 0.1">
          <joint name="waist_roll_joint" axis="1 0 0" pos="0 0 -0.03"/>
          <joint name="waist_pitch_joint"/>
          <geom/>
          <body name="chest" pos="0.02 0.01 0.2" euler="10 20 30"><geom/></body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="left_hip"/>
    <motor joint="left_knee"/>
    <motor joint="right_hip"/>
    <motor joint="right_knee"/>
    <motor joint="waist_yaw_joint"/>
    <motor joint="waist_roll_joint"/>
    <motor joint="waist_pitch_joint"/>
  </actuator>
</mujoco>
