<?xml version="1.0"?>
<!-- Include this in the robot's description, and call the macro with your hardware's plugin. -->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="pd_joint" params="name">
    <joint name="${name}">
      <command_interface name="position"/>
      <command_interface name="velocity"/>
      <command_interface name="effort"/>
      <command_interface name="kp"/>
      <command_interface name="kd"/>
      <state_interface name="position"/>
      <state_interface name="velocity"/>
      <state_interface name="effort"/>
    </joint>
  </xacro:macro>

  <xacro:macro name="pd_leg" params="leg">
    <xacro:pd_joint name="${leg}_hip_joint"/>
    <xacro:pd_joint name="${leg}_thigh_joint"/>
    <xacro:pd_joint name="${leg}_calf_joint"/>
  </xacro:macro>

  <xacro:macro name="quadruped_ros2_control" params="plugin">
    <ros2_control name="quadruped" type="system">
      <hardware>
        <plugin>${plugin}</plugin>
      </hardware>
      <xacro:pd_leg leg="FR"/>
      <xacro:pd_leg leg="FL"/>
      <xacro:pd_leg leg="RR"/>
      <xacro:pd_leg leg="RL"/>
      <sensor name="imu_sensor">
        <state_interface name="orientation.x"/>
        <state_interface name="orientation.y"/>
        <state_interface name="orientation.z"/>
        <state_interface name="orientation.w"/>
        <state_interface name="angular_velocity.x"/>
        <state_interface name="angular_velocity.y"/>
        <state_interface name="angular_velocity.z"/>
        <state_interface name="linear_acceleration.x"/>
        <state_interface name="linear_acceleration.y"/>
        <state_interface name="linear_acceleration.z"/>
      </sensor>
    </ros2_control>
  </xacro:macro>
</robot>
