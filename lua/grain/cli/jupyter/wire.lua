-- Jupyter's messages as frames: their layout, and their signatures.

local check = require "grain.core.check"
local json = require "grain.text.json"
local native = require "grain.ffi.native"
local zmq = require "grain.ffi.zmq"

local DELIMITER = "<IDS|MSG>"
--- How many signatures are remembered, at least, so that a copy of a message is not obeyed again.
local REMEMBERED = 2 ^ 15

---@class grain.Message
---@field identities string[] that route a reply
---@field header table
---@field header_text string
---@field content table
---@field problem? string why the content could not be read
---@field channel? "shell"|"control"
---@field is_aborted? boolean whether it is a cell that was queued behind one that failed

---@class grain.Wire
---@field key string empty if messages are not signed
---@field session string
---@field sent integer
---@field received integer
---@field recent table<string, true> signatures
---@field earlier table<string, true>
local Wire = { VERSION = "5.3" }
Wire.__index = Wire

---@param key string
---@return grain.Wire
function Wire.new(key)
   local session = zmq.sign(("%p"):format({}), os.time() .. " " .. native.seconds()):sub(1, 32)
   return setmetatable(
      { key = key, session = session, sent = 0, received = 0, recent = {}, earlier = {} },
      Wire
   )
end

---@param parts string[] the header, the parent's header, the metadata and the content
---@return string
function Wire:signature(parts)
   return self.key == "" and "" or zmq.sign(self.key, table.concat(parts))
end

--- Compares in a time that does not tell where two signatures differ.
---@param a string
---@param b string
---@return boolean
local function are_equal(a, b)
   local differences = bit.bxor(#a, #b)
   for i = 1, #a do
      differences = bit.bor(differences, bit.bxor(a:byte(i), b:byte(i) or 0))
   end
   return differences == 0
end

---@param signature string
---@param parts string[]
---@return string? problem
function Wire:verify(signature, parts)
   if self.key == "" then
      return nil
   elseif not are_equal(self:signature(parts), signature) then
      return "its signature is wrong"
   elseif self.recent[signature] or self.earlier[signature] then
      return "it is a copy of an earlier one"
   end
   self.recent[signature], self.received = true, self.received + 1
   if self.received % REMEMBERED == 0 then
      self.recent, self.earlier = {}, self.recent
   end
end

--- Nothing is parsed until the signature has been checked.
---@param frames string[]
---@return grain.Message?, string? problem
function Wire:decode(frames)
   local at = 1
   while frames[at] and frames[at] ~= DELIMITER do
      at = at + 1
   end
   if not frames[at + 5] or at > 64 then
      return nil, "it does not have the frames of one"
   end
   local parts = { unpack(frames, at + 2, at + 5) }
   local problem = self:verify(frames[at + 1], parts)
   if problem then
      return nil, problem
   end
   local _, header = pcall(json.parse, "header", parts[1])
   local is_json, content = pcall(json.parse, "content", parts[4])
   if not (check.is_plain(header) and type(header.msg_type) == "string") then
      return nil, "its header is damaged"
   end
   return {
      identities = { unpack(frames, 1, at - 1) },
      header = header,
      header_text = parts[1],
      content = check.is_plain(content) and content or {},
      problem = not is_json and tostring(content) or nil,
   }
end

---@param identities string[]
---@param kind string
---@param content table
---@param parent grain.Message?
---@return string[]
function Wire:encode(identities, kind, content, parent)
   self.sent = self.sent + 1
   local header = {
      msg_id = ("%s_%d"):format(self.session, self.sent),
      session = self.session,
      username = "grain",
      date = os.date("!%Y-%m-%dT%H:%M:%SZ"),
      msg_type = kind,
      version = Wire.VERSION,
   }
   local parts =
      { json.format(kind, header), parent and parent.header_text or "{}", "{}", json.format(kind, content) }
   local frames = check.merge(identities)
   for _, frame in ipairs({ DELIMITER, self:signature(parts), unpack(parts) }) do
      frames[#frames + 1] = frame
   end
   return frames
end

return Wire
