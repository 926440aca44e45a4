<mujoco model="arm">
  <!-- A 3 kg arm on a table, with four joints and a reach of 0.65 m. Its links do not collide. -->
  <compiler angle="radian"/>
  <option timestep="0.002" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.02" damping="0.2"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.75 0.77 0.8 1"/>
  </default>

  <worldbody>
    <light directional="true" pos="0 0 3" dir="0.2 0.3 -1" castshadow="false"/>
    <geom name="table" type="plane" size="1 1 0.05" rgba="0.62 0.65 0.68 1"/>
    <body name="base">
      <geom type="cylinder" size="0.06 0.03" pos="0 0 0.03" mass="1" rgba="0.25 0.27 0.3 1"/>
      <body name="turret" pos="0 0 0.06">
        <joint name="pan" axis="0 0 1" range="-2.6 2.6"/>
        <geom size="0.035" fromto="0 0 0 0 0 0.08" mass="0.6" rgba="0.9 0.45 0.1 1"/>
        <body name="upper_arm" pos="0 0 0.08">
          <joint name="shoulder" range="-1.6 1.6"/>
          <geom size="0.028" fromto="0 0 0 0 0 0.28" mass="0.7"/>
          <body name="forearm" pos="0 0 0.28">
            <joint name="elbow" range="0 2.7"/>
            <geom size="0.022" fromto="0 0 0 0 0 0.25" mass="0.5"/>
            <body name="hand" pos="0 0 0.25">
              <joint name="wrist" range="-1.8 1.8"/>
              <geom size="0.016" fromto="0 0 0 0 0 0.11" mass="0.2" rgba="0.9 0.45 0.1 1"/>
              <site name="tool" pos="0 0 0.12"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="pan" ctrlrange="-20 20"/>
    <motor joint="shoulder" ctrlrange="-20 20"/>
    <motor joint="elbow" ctrlrange="-12 12"/>
    <motor joint="wrist" ctrlrange="-5 5"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.25 1.45 0.5"/>
  </keyframe>
</mujoco>
