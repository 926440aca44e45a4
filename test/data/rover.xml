<mujoco model="rover">
  <!-- No floor, no IMU, no keyframe, and actuators in another order than the joints. -->
  <default>
    <joint axis="0 1 0" armature="0.01"/>
    <geom type="sphere" size="0.1" mass="0.5"/>
    <motor gear="2" ctrlrange="-5 5"/>
  </default>
  <worldbody>
    <body name="chassis" pos="0 0 0.1">
      <freejoint/>
      <geom type="box" size="0.25 0.1 0.03" mass="4"/>
      <body pos="0.2 0.22 0"><joint name="front_left"/><geom/></body>
      <body pos="0.2 -0.22 0"><joint name="front_right"/><geom/></body>
      <body pos="-0.2 0.22 0"><joint name="rear_left"/><geom/></body>
      <body pos="-0.2 -0.22 0"><joint name="rear_right"/><geom/></body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="front_right"/>
    <motor joint="front_left"/>
    <motor joint="rear_right"/>
    <motor joint="rear_left"/>
  </actuator>
</mujoco>
