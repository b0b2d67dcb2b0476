-- From texts to tensors: truncating their tokens, putting special tokens around them, and padding.

local errors = require "grain.core.errors"
local native = require "grain.ffi.native"

local sequences = {}

--- The tokens of one text: `count` of them, from `first` in an array of `gr_token`.
---@alias grain.TokenRun { tokens: any, first: integer, count: integer }

--- One row of a result: the runs of one or two texts, in their template.
---@class grain.TokenRow
---@field [integer] grain.TokenRun
---@field template grain.TemplateItem[]
---@field length integer

--- How long two texts may stay. The longer is cut first, and keeps the odd token if both are cut.
---@param first integer
---@param second integer
---@param room integer
---@return integer, integer
local function longest_first(first, second, room)
   local shorter = math.min(first, second, math.floor(room / 2))
   if first > second then
      return room - shorter, shorter
   end
   return shorter, room - shorter
end

---@param who string
---@param row grain.TokenRow
---@param special integer how many special tokens it has
---@param options table
local function truncate(who, row, special, options)
   local room, counts = options.max_length - special, { row[1].count, row[2] and row[2].count or 0 }
   local only = ({ only_first = 1, only_second = 2 })[options.truncation]
   if room < 0 then
      errors.raise(
         "%s: 'max_length' is %d, but the special tokens alone are %d",
         who,
         options.max_length,
         special
      )
   elseif counts[1] + counts[2] <= room then
      return
   elseif not only then
      counts = { longest_first(counts[1], counts[2], room) }
   elseif counts[3 - only] < room then
      counts[only] = room - counts[3 - only]
   else
      errors.raise("%s: the text that \"%s\" does not cut fills 'max_length'", who, options.truncation)
   end
   for i, run in ipairs(row) do
      run.first, run.count = options.truncation_side == "left" and run.count - counts[i] or 0, counts[i]
   end
end

---@param who string
---@param parts grain.TokenizerParts
---@param texts string[] one or two
---@param options table those of `encode`, and `marks` for a chat
---@return grain.TokenRow
function sequences.row(who, parts, texts, options)
   local processor, special = parts.post_processor, 0
   local row = { template = {}, length = 0 }
   local request = {
      marks = options.marks,
      split_special_tokens = options.split_special_tokens,
      offsets = options.offsets,
      trim_offsets = processor.trim_offsets and not options.marks,
      keep_prefix_space = processor.keep_prefix_space,
   }
   for i, text in ipairs(texts) do
      local tokens, count = parts.native:encode(i == 2 and who .. ": the pair" or who, text, request)
      row[i] = { tokens = tokens, first = 0, count = count }
   end
   for _, item in ipairs(processor[#texts]) do
      if item.text or options.special_tokens then
         row.template[#row.template + 1], special = item, special + (item.id and 1 or 0)
      end
   end
   if options.max_length then
      truncate(who, row, special, options)
   end
   for _, item in ipairs(row.template) do
      row.length = row.length + (item.id and 1 or row[item.text].count)
   end
   return row
end

--- How to write one token's part of each kind of result. `token` is nil for a special token of the template.
---@type table<string, fun(values: number[], at: integer, item: grain.TemplateItem, token: any)>
local WRITERS = {
   ids = function(values, at, item, token)
      values[at] = item.id or token.id
   end,
   mask = function(values, at)
      values[at] = 1
   end,
   type_ids = function(values, at, item)
      values[at] = item.type_id
   end,
   offsets = function(values, at, item, token)
      if item.text then
         values[2 * at], values[2 * at + 1] = token.range.start, token.range["end"]
      end
   end,
}

---@class grain.Padding
---@field length integer of every row
---@field side? "left"|"right"
---@field id? integer

---@param values number[] zeros
---@param kind string
---@param rows grain.TokenRow[]
---@param padding grain.Padding
local function fill(values, kind, rows, padding)
   local write = WRITERS[kind]
   for i = 0, kind == "ids" and padding.id and #rows * padding.length - 1 or -1 do
      values[i] = padding.id
   end
   for i, row in ipairs(rows) do
      local at = (i - 1) * padding.length + (padding.side == "left" and padding.length - row.length or 0)
      for _, item in ipairs(row.template) do
         local run = row[item.text]
         for j = 0, run and run.count - 1 or 0 do
            write(values, at, item, run and run.tokens[run.first + j])
            at = at + 1
         end
      end
   end
end

--- An int64 tensor: rows × length, and × 2 for offsets. Without `padding` there is one row, and no axis for
--- it.
---@param kind "ids"|"mask"|"type_ids"|"offsets"
---@param rows grain.TokenRow[]
---@param padding? grain.Padding
---@return grain.Tensor
function sequences.tensor(kind, rows, padding)
   local shape = padding and { #rows, padding.length } or { rows[1].length }
   padding = padding or { length = rows[1].length }
   shape[#shape + 1] = kind == "offsets" and 2 or nil
   local count = #rows * padding.length * (kind == "offsets" and 2 or 1)
   return native.from_values(shape, count, "int64", fill, kind, rows, padding)
end

return sequences
