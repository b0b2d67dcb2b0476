-- Encoding TensorBoard's event files: `Event` protocol buffers, each framed as a TFRecord.

local little_endian = require("grain.ffi.bytes").little_endian

local band, bor, bxor, lshift, rshift = bit.band, bit.bor, bit.bxor, bit.lshift, bit.rshift

local tensorboard = {}

local CASTAGNOLI, MASK = 0x82f63b78, 0xa282ead8

--- CRC-32C, rotated and offset as the format asks.
---@param bytes string
---@return string
local function checksum(bytes)
   local crc = -1
   for i = 1, #bytes do
      crc = bxor(crc, bytes:byte(i))
      for _ = 1, 8 do
         crc = bxor(rshift(crc, 1), band(CASTAGNOLI, -band(crc, 1)))
      end
   end
   crc = bit.bnot(crc)
   return little_endian("int32_t", bit.tobit(bor(rshift(crc, 15), lshift(crc, 17)) + MASK))
end

---@param bytes string
---@return string
local function record(bytes)
   local length = little_endian("uint64_t", #bytes)
   return length .. checksum(length) .. bytes .. checksum(bytes)
end

local VARINT, DOUBLE, BYTES, FLOAT = 0, 1, 2, 5

---@param n integer
---@return string
local function varint(n)
   return n < 128 and string.char(n) or string.char(n % 128 + 128) .. varint(math.floor(n / 128))
end

---@param number integer the field's, in its message
---@param kind integer
---@param value any
---@return string
local function field(number, kind, value)
   local bytes = kind == VARINT and varint(value)
      or kind == BYTES and varint(#value) .. value
      or little_endian(kind == DOUBLE and "double" or "float", value)
   return varint(8 * number + kind) .. bytes
end

local EVENT = { wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7 }
local SUMMARY, VALUE, SESSION = { value = 1 }, { tag = 1, simple_value = 2 }, { status = 1, START = 1 }

---@param time number
---@param step integer
---@param kind string
---@param content string
---@return string
local function event(time, step, kind, content)
   local place = field(EVENT.wall_time, DOUBLE, time) .. (step > 0 and field(EVENT.step, VARINT, step) or "")
   return (record(place .. field(EVENT[kind], BYTES, content)))
end

--- The start of a file.
---@param time number
---@param restarts boolean tells a TensorBoard that is watching to forget every point that the folder has had
---@return string
function tensorboard.opening(time, restarts)
   local restart = event(time, 0, "session_log", field(SESSION.status, VARINT, SESSION.START))
   return event(time, 0, "file_version", "brain.Event:2") .. (restarts and restart or "")
end

---@param time number
---@param step integer
---@param tags string[]
---@param values table<string, number> by tag
---@return string
function tensorboard.scalars(time, step, tags, values)
   local parts = {}
   for i, tag in ipairs(tags) do
      local value = field(VALUE.tag, BYTES, tag) .. field(VALUE.simple_value, FLOAT, values[tag])
      parts[i] = field(SUMMARY.value, BYTES, value)
   end
   return (event(time, step, "summary", table.concat(parts)))
end

return tensorboard
