<?xml version="1.0"?>
<!-- A generic 1.5 kg aerobatic model aircraft. The coefficients are typical of its class, not measured.
     With neutral controls it is trimmed for level flight at 22 m/s, and its spiral mode is slightly unstable.
     Controls run from -1 to 1: positive is roll right, nose up and yaw right. -->
<fdm_config name="airframe" version="2.0" release="BETA">
  <metrics>
    <wingarea unit="M2">0.22</wingarea>
    <wingspan unit="M">1.2</wingspan>
    <chord unit="M">0.185</chord>
    <location name="AERORP" unit="M"><x>0</x><y>0</y><z>0</z></location>
  </metrics>
  <mass_balance>
    <ixx unit="KG*M2">0.06</ixx>
    <iyy unit="KG*M2">0.07</iyy>
    <izz unit="KG*M2">0.12</izz>
    <emptywt unit="KG">1.5</emptywt>
    <location name="CG" unit="M"><x>0</x><y>0</y><z>0</z></location>
  </mass_balance>
  <ground_reactions/>
  <external_reactions>
    <property>fcs/throttle</property>
    <!-- In pounds: 10 N static, falling linearly to zero at 40 m/s (131 ft/s). -->
    <force name="thrust" frame="BODY">
      <function>
        <product>
          <p>fcs/throttle</p>
          <table><independentVar>velocities/vt-fps</independentVar><tableData>
              0  2.25
            131  0
          </tableData></table>
        </product>
      </function>
      <location unit="M"><x>0</x><y>0</y><z>0</z></location>
      <direction><x>1</x><y>0</y><z>0</z></direction>
    </force>
  </external_reactions>
  <flight_control name="servos">
    <!-- A 30 ms lag, and 0.125 s from neutral to full deflection. -->
    <channel name="surfaces">
      <actuator name="fcs/aileron"><input>fcs/aileron-cmd-norm</input><lag>33</lag><rate_limit>8</rate_limit></actuator>
      <actuator name="fcs/elevator"><input>fcs/elevator-cmd-norm</input><lag>33</lag><rate_limit>8</rate_limit></actuator>
      <actuator name="fcs/rudder"><input>fcs/rudder-cmd-norm</input><lag>33</lag><rate_limit>8</rate_limit></actuator>
    </channel>
  </flight_control>
  <aerodynamics>
    <axis name="LIFT">
      <function name="aero/lift">
        <product>
          <p>aero/qbar-area</p>
          <table><independentVar>aero/alpha-rad</independentVar><tableData>
            -1.57   0
            -0.80  -0.9
            -0.35  -0.6
            -0.22  -0.824
             0.20   1.192
             0.35   0.8
             0.80   1.0
             1.57   0
          </tableData></table>
        </product>
      </function>
    </axis>
    <axis name="DRAG">
      <function name="aero/drag">
        <product>
          <p>aero/qbar-area</p>
          <table><independentVar>aero/alpha-rad</independentVar><tableData>
            -1.57  1.3
            -0.35  0.2
            -0.22  0.075
            -0.05  0.032
             0.00  0.035
             0.10  0.062
             0.20  0.12
             0.35  0.25
             1.57  1.3
          </tableData></table>
        </product>
      </function>
    </axis>
    <axis name="SIDE">
      <function name="aero/side-force"><product><p>aero/qbar-area</p><v>-0.35</v><p>aero/beta-rad</p></product></function>
    </axis>
    <axis name="ROLL">
      <function name="aero/roll-moment">
        <product>
          <p>aero/qbar-area</p><p>metrics/bw-ft</p>
          <sum>
            <product><v>-0.04</v><p>aero/beta-rad</p></product>
            <product><v>-0.45</v><p>aero/bi2vel</p><p>velocities/p-aero-rad_sec</p></product>
            <product><v>0.08</v><p>aero/bi2vel</p><p>velocities/r-aero-rad_sec</p></product>
            <product><v>0.05</v><p>fcs/aileron</p></product>
          </sum>
        </product>
      </function>
    </axis>
    <axis name="PITCH">
      <function name="aero/pitch-moment">
        <product>
          <p>aero/qbar-area</p><p>metrics/cbarw-ft</p>
          <sum>
            <product><v>-0.6</v><p>aero/alpha-rad</p></product>
            <product><v>-14</v><p>aero/ci2vel</p><p>velocities/q-aero-rad_sec</p></product>
            <product><v>0.11</v><p>fcs/elevator</p></product>
          </sum>
        </product>
      </function>
    </axis>
    <axis name="YAW">
      <function name="aero/yaw-moment">
        <product>
          <p>aero/qbar-area</p><p>metrics/bw-ft</p>
          <sum>
            <product><v>0.08</v><p>aero/beta-rad</p></product>
            <product><v>-0.03</v><p>aero/bi2vel</p><p>velocities/p-aero-rad_sec</p></product>
            <product><v>-0.12</v><p>aero/bi2vel</p><p>velocities/r-aero-rad_sec</p></product>
            <product><v>-0.002</v><p>fcs/aileron</p></product>
            <product><v>0.025</v><p>fcs/rudder</p></product>
          </sum>
        </product>
      </function>
    </axis>
  </aerodynamics>
</fdm_config>
