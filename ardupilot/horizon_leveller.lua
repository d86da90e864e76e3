-- Levels an ArduPlane from mav-horizon's roll and pitch while the pilot holds a switch. See docs/arduplane.md.
--
-- It uses neither the gyros nor the EKF: it differentiates the camera's angles, and drives the servos directly.
-- Every servo command expires by itself, so the flight mode regains control even if this script stops.

local SWITCH_OPTION, SWITCH_HIGH = 300, 2 -- RCn_OPTION "Scripting1"
local UPDATE_PERIOD_MS = 10
local OVERRIDE_TIMEOUT_MS = 100
local QUEUE_LENGTH = 24
local NAMED_VALUE_FLOAT = 251
local MIN_COMPONENT_ID, MAX_COMPONENT_ID = 191, 194 -- the range of `horizon mavlink --component-id`
local MAX_SAMPLE_STEP_MS = 120 -- the rate damping needs at least this sample rate
local ENGAGE_SAMPLE_COUNT = 3
local RATE_TIME_CONSTANT_S = 0.04
local CLOCK_DRIFT_PERIOD_MS = 2000 -- the clocks may drift apart by 1 ms in this time
local CLOCK_RESET_MS = 5000 -- a larger step between timestamps may be a reboot of the sender; a backlog has none
local MIN_TEXT_PERIOD_MS = 1000
local SEVERITY_WARNING, SEVERITY_NOTICE = 4, 5

-- Parameters --------------------------------------------------------------------------------------------------------

local PARAM_TABLE_KEY = 157
assert(param:add_table(PARAM_TABLE_KEY, "HZN_", 6), "Horizon: parameter table key 157 is in use")

local function add_parameter(index, name, default)
  assert(param:add_param(PARAM_TABLE_KEY, index, name, default), "Horizon: cannot add HZN_" .. name)
  return Parameter("HZN_" .. name)
end

-- Gains are in full deflections per radian, and per rad/s.
local roll_p, roll_d = add_parameter(1, "ROLL_P", 0.5), add_parameter(2, "ROLL_D", 0.1)
local pitch_p, pitch_d = add_parameter(3, "PITCH_P", 1.5), add_parameter(4, "PITCH_D", 0.1)
local target_pitch_deg = add_parameter(5, "PITCH_DEG", 3)
local max_age_ms = add_parameter(6, "MAX_AGE_MS", 300)
local own_system_id = param:get("MAV_SYSID") or param:get("SYSID_THISMAV")

-- Attitude input ----------------------------------------------------------------------------------------------------

-- Times are 32-bit integers that wrap, so only their differences are compared.
local clock -- offset_ms: the minimum of arrival time minus timestamp, which counts as no delay
local partial = {} -- the values received so far for one timestamp
local attitude -- the newest complete sample, or nil

-- Returns the timestamp, name and value, or nil unless the message is a NAMED_VALUE_FLOAT from our own companion.
local function decode_message(message)
  -- The firmware passes its mavlink_message_t, whose system id has 4 bytes if its size is 298, and otherwise 1.
  local system_id, component_id, message_id, payload_index = string.unpack(#message >= 298 and "<I4BI3" or "<BBI3", message, 8)
  local is_companion = system_id == own_system_id and component_id >= MIN_COMPONENT_ID and component_id <= MAX_COMPONENT_ID
  if message_id ~= NAMED_VALUE_FLOAT or not is_companion then return nil end
  -- MAVLink 2 omits the payload's trailing zeros.
  local payload = message:sub(payload_index, payload_index + message:byte(4) - 1) .. string.rep("\0", 18)
  local timestamp_ms, value, name = string.unpack("<i4fz", payload)
  return timestamp_ms, name, value
end

local function update_clock(timestamp_ms, arrival_ms)
  local offset_ms = arrival_ms - timestamp_ms
  if not clock or math.abs(timestamp_ms - clock.timestamp_ms) > CLOCK_RESET_MS then
    clock, attitude = { offset_ms = offset_ms, drift_ms = arrival_ms }, nil
  end
  if arrival_ms - clock.drift_ms > CLOCK_DRIFT_PERIOD_MS then
    clock.offset_ms, clock.drift_ms = clock.offset_ms + 1, arrival_ms
  end
  if offset_ms - clock.offset_ms < 0 then clock.offset_ms = offset_ms end
  clock.timestamp_ms = timestamp_ms
end

local function add_sample(timestamp_ms, roll, pitch)
  local sample = { timestamp_ms = timestamp_ms, roll = roll, pitch = pitch, roll_rate = 0, pitch_rate = 0, count = 1 }
  if attitude then
    local step_ms = timestamp_ms - attitude.timestamp_ms
    if step_ms <= 0 then return end -- the same frame again
    if step_ms <= MAX_SAMPLE_STEP_MS then
      local step_s, roll_step = step_ms / 1000, (roll - attitude.roll + math.pi) % (2 * math.pi) - math.pi
      local alpha = step_s / (step_s + RATE_TIME_CONSTANT_S)
      sample.roll_rate = attitude.roll_rate + alpha * (roll_step / step_s - attitude.roll_rate)
      sample.pitch_rate = attitude.pitch_rate + alpha * ((pitch - attitude.pitch) / step_s - attitude.pitch_rate)
      sample.count = attitude.count + 1
    end
  end
  attitude = sample
end

local function handle_value(timestamp_ms, name, value)
  if partial.timestamp_ms ~= timestamp_ms then partial = { timestamp_ms = timestamp_ms } end
  if math.abs(value) < 4 then partial[name] = value end -- false for NaN
  if name == "HZN_CONF" and value == 0 then -- no horizon is measured
    attitude = nil
  elseif partial.HZN_ROLL and partial.HZN_PITCH then
    add_sample(timestamp_ms, partial.HZN_ROLL, partial.HZN_PITCH)
  end
end

local function receive_messages()
  for _ = 1, QUEUE_LENGTH do
    local message, _, arrival = mavlink:receive_chan()
    if not message then return end
    local timestamp_ms, name, value = decode_message(message)
    if timestamp_ms and name:sub(1, 4) == "HZN_" then
      update_clock(timestamp_ms, arrival:toint())
      handle_value(timestamp_ms, name, value)
    end
  end
end

-- Servo output ------------------------------------------------------------------------------------------------------

-- By SERVOn_FUNCTION: the weights of the aileron and elevator commands, as in ArduPlane's own mixers.
local mixing_gain = param:get("MIXING_GAIN")
local MIXES = {
  [4] = { 1, 0 }, -- aileron
  [19] = { 0, 1 }, -- elevator
  [21] = { 0, 0 }, -- rudder: centred, because the flight mode drives it from the gyros
  [24] = { 1, 0 }, -- flaperons
  [25] = { 1, 0 },
  [77] = { -mixing_gain, mixing_gain }, -- left elevon
  [78] = { mixing_gain, mixing_gain }, -- right elevon
  [79] = { 0, mixing_gain }, -- V-tail
  [80] = { 0, mixing_gain },
}
local DIFFERENTIAL_SPOILERS = { [16] = true, [17] = true, [86] = true, [87] = true }

local function find_servos()
  assert((param:get("Q_ENABLE") or 0) == 0, "Horizon: QuadPlanes are not supported")
  local servos, has_roll, has_pitch = {}, false, false
  for number = 1, 32 do
    local prefix = "SERVO" .. number .. "_"
    local servo_function = param:get(prefix .. "FUNCTION") or 0
    assert(not DIFFERENTIAL_SPOILERS[servo_function], "Horizon: differential spoilers are not supported")
    local mix = MIXES[servo_function]
    if mix then
      local servo = { index = number - 1 }
      for _, name in ipairs({ "FUNCTION", "MIN", "TRIM", "MAX", "REVERSED" }) do servo[name] = Parameter(prefix .. name) end
      servos[#servos + 1], has_roll, has_pitch = servo, has_roll or mix[1] ~= 0, has_pitch or mix[2] ~= 0
    end
  end
  assert(has_roll and has_pitch, "Horizon: needs roll and pitch control surfaces")
  return servos
end

local servos = find_servos()

local function clamp_unit(value) return math.max(-1, math.min(1, value)) end

-- `aileron` (right wing down) and `elevator` (nose up) are from -1 to 1. A `timeout_ms` of 0 ends the override.
local function override_servos(aileron, elevator, timeout_ms)
  for _, servo in ipairs(servos) do
    local mix = MIXES[servo.FUNCTION:get()] -- read again, so that an output reassigned to a motor is never driven
    if mix then
      local deflection = clamp_unit(mix[1] * aileron + mix[2] * elevator) * (servo.REVERSED:get() == 0 and 1 or -1)
      local trim = servo.TRIM:get()
      local travel = deflection > 0 and servo.MAX:get() - trim or trim - servo.MIN:get()
      SRV_Channels:set_output_pwm_chan_timeout(servo.index, math.floor(trim + deflection * travel + 0.5), timeout_ms)
    end
  end
end

-- Control -----------------------------------------------------------------------------------------------------------

local is_engaged, aileron, elevator = false, 0, 0
local reported_state, report_ms = "off", nil
local STATE_TEXTS = {
  engaged = { SEVERITY_NOTICE, "Horizon: levelling" },
  no_attitude = { SEVERITY_WARNING, "Horizon: no attitude, not levelling" },
  off = { SEVERITY_NOTICE, "Horizon: off" },
}

local function is_switch_high()
  local channel = rc:find_channel_for_option(SWITCH_OPTION)
  return channel ~= nil and rc:has_valid_input() and channel:get_aux_switch_pos() == SWITCH_HIGH
end

local function compute_commands()
  local pitch_error = math.rad(target_pitch_deg:get()) - attitude.pitch
  -- Beyond 90 degrees of bank, up elevator lowers the nose: roll upright first.
  local upright_weight = math.max(math.cos(attitude.roll), 0)
  return clamp_unit(-roll_p:get() * attitude.roll - roll_d:get() * attitude.roll_rate),
    upright_weight * clamp_unit(pitch_p:get() * pitch_error - pitch_d:get() * attitude.pitch_rate)
end

local function report_state(state, now_ms)
  if state == reported_state or (report_ms and now_ms - report_ms < MIN_TEXT_PERIOD_MS) then return end
  gcs:send_text(table.unpack(STATE_TEXTS[state]))
  reported_state, report_ms = state, now_ms
end

local function update()
  receive_messages()
  local now_ms, was_engaged, is_requested = millis():toint(), is_engaged, is_switch_high()
  if attitude and now_ms - clock.offset_ms - attitude.timestamp_ms > max_age_ms:get() then attitude = nil end
  is_engaged = is_requested and attitude ~= nil and (was_engaged or attitude.count >= ENGAGE_SAMPLE_COUNT)
  if is_engaged then aileron, elevator = compute_commands() end
  if is_engaged or was_engaged then override_servos(aileron, elevator, is_engaged and OVERRIDE_TIMEOUT_MS or 0) end
  report_state(is_engaged and "engaged" or is_requested and "no_attitude" or "off", now_ms)
  return update, UPDATE_PERIOD_MS
end

mavlink:init(QUEUE_LENGTH, 1)
mavlink:register_rx_msgid(NAMED_VALUE_FLOAT)
gcs:send_text(SEVERITY_NOTICE, "Horizon: leveller loaded")
return update, UPDATE_PERIOD_MS
