-- The C half of a tokenizer: its vocabulary, its steps and its model. runtime/text/tokenizer.h describes
-- them.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local entries = require "grain.core.entries"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local check = handles.check

local STAGES = { normalizer = "GR_NORMALIZER", pre_tokenizer = "GR_PRE_TOKENIZER", decoder = "GR_DECODER" }

local tokenizer = {}

--- The module's functions, once `load_module` has run.
---@type any
local api

---@param pointer any
---@param who string
---@return any
local function needed(pointer, who)
   check(pointer == nil and -1 or 0, who)
   return pointer
end

---@param who string
local function load_module(who)
   api = api or needed(C.grb_tokenizer_module(), who)
end

--- Part of a file: the bytes from `first` to `last`, which are JSON or else lines of text.
---@class grain.FilePart
---@field who string how a message about the file begins
---@field text string
---@field first integer
---@field last integer
---@field is_json boolean

---@class grain.NativeTokenizer
---@field pointer any
local Native = {}
Native.__index = Native

---@param who string
---@return grain.NativeTokenizer
function tokenizer.new(who)
   load_module(who)
   return setmetatable({ pointer = ffi.gc(needed(api.create(), who), api.destroy) }, Native)
end

---@param code_point integer
---@param upper boolean
---@return integer
function tokenizer.change_case(code_point, upper)
   load_module("chat")
   return api.change_case(code_point, upper)
end

--- Where a tokenizer.json has its vocabulary and its merges.
---@param who string
---@param text string
---@return grain.FilePart? vocab, grain.FilePart? merges
function tokenizer.locate(who, text)
   ---@type any
   local ranges, parts = ffi.new("gr_text_range[2]"), {}
   handles.fence(api.locate(text, #text, ranges, ranges + 1))
   for i = 1, 2 do
      local first, last = ranges[i - 1].start + 1, ranges[i - 1]["end"]
      parts[i] = first <= last and { who = who, text = text, first = first, last = last, is_json = true }
         or nil
   end
   return parts[1], parts[2]
end

---@param what "vocabulary"|"merges"
---@param part grain.FilePart
function Native:read(what, part)
   local range = ffi.new("gr_text_range", part.first - 1, part.last)
   check(api["read_" .. what](self.pointer, part.text, range, part.is_json), part.who)
end

--- Fills in a C struct. The caller keeps the table alive, and so its strings.
---@param who string
---@param struct any
---@param fields table
---@param prefixes table<string, string> for the fields that name a constant
---@return any
local function filled(who, struct, fields, prefixes)
   for name, value in entries(fields) do
      if type(value) == "string" then
         c_string(who .. ": a string", value)
      end
      struct[name] = prefixes[name] and prefixes[name] .. value:upper() or value
   end
   return struct
end

---@param who string
---@param model table the fields of a `gr_token_model`
function Native:set_model(who, model)
   check(
      api.set_model(self.pointer, filled(who, ffi.new("gr_token_model"), model, { kind = "GR_MODEL_" })),
      who
   )
end

---@param who string
---@param stage "normalizer"|"pre_tokenizer"|"decoder"
---@param step table the fields of a `gr_text_step`
---@return integer position
function Native:add_step(who, stage, step)
   local struct = filled(who, ffi.new("gr_text_step"), step, { kind = "GR_TEXT_", behavior = "GR_SPLIT_" })
   return check(api.add_step(self.pointer, STAGES[stage], struct), who)
end

---@param who string
---@param tokens grain.AddedToken[]
function Native:add_tokens(who, tokens)
   ---@type any
   local array = ffi.new("gr_added_token[?]", #tokens, tokens)
   check(api.add_tokens(self.pointer, array, #tokens), who)
end

---@return integer
function Native:size()
   return api.size(self.pointer)
end

---@param text string
---@return integer?
function Native:token_to_id(text)
   local id = api.token_to_id(self.pointer, text, #text)
   return id >= 0 and id or nil
end

---@type any
local info = ffi.new("gr_token_info")

---@param id integer from 0 to below the size
---@param for_decoding? boolean
---@return string? token, boolean? is_added, boolean? is_special
function Native:token(id, for_decoding)
   handles.fence(api.describe(self.pointer, id, for_decoding == true, info))
   if info.text ~= nil then
      return ffi.string(info.text, info.length), info.added, info.special
   end
end

--- Each token has an `id` and a `range`, with a `start` and an `end`. The array counts from 0.
---@param who string
---@param text string
---@param request table the other fields of a `gr_encode_request`
---@return any tokens, integer count
function Native:encode(who, text, request)
   ---@type any
   local struct = ffi.new("gr_encode_request", request)
   struct.text, struct.length = text, #text
   local count = check(api.encode(self.pointer, struct), who)
   local tokens = ffi.new("gr_token[?]", count)
   handles.fence(api.take_result(self.pointer, tokens))
   return tokens, count
end

---@param who string
---@param position integer
---@param text string
---@return string
function Native:run_decoder_step(who, position, text)
   local length = check(api.run_decoder_step(self.pointer, position, text, #text), who)
   local result = ffi.new("char[?]", length)
   handles.fence(api.take_result(self.pointer, result))
   return ffi.string(result, length)
end

--- Copies a text out of Lua's heap.
---@param who string
---@param text string
---@return table copy for `kept`
function Native:keep(who, text)
   return { bytes = needed(api.keep(self.pointer, text, #text), who), length = #text }
end

---@param copy table
---@return string
function Native:kept(copy)
   return (ffi.string(copy.bytes, copy.length))
end

return tokenizer
