<?xml version="1.0"?>
<!-- The shipped quadruped, with the joint names of a Go2. -->
<robot name="dog" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:include filename="$(find dog_description)/urdf/leg.xacro"/>
  <link name="base">
    <xacro:mass kg="6" i="0.06"/>
    <visual><geometry><mesh filename="package://dog_description/meshes/absent.dae"/></geometry></visual>
    <collision><geometry><box size="0.4 0.12 0.1"/></geometry></collision>
  </link>
  <link name="imu_link"/>
  <joint name="imu_joint" type="fixed"><parent link="base"/><child link="imu_link"/><origin xyz="0.02 0 0.01"/></joint>
  <xacro:leg name="FL" x="1" y="1"/>
  <xacro:leg name="FR" x="1" y="-1"/>
  <xacro:leg name="RL" x="-1" y="1"/>
  <xacro:leg name="RR" x="-1" y="-1"/>
</robot>
