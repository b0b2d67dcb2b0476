-- What the tokenizers' specs share with scripts/compare-tokenizers. expected.py writes the tokenizers and
-- the cases.

local check = require "grain.core.check"
local entries = require "grain.core.entries"
local grain = require "grain"
local json = require "grain.text.json"
local system = require "spec.support.system"

local support = {}

function support.path(name)
   return "spec/text/tokenizers/" .. name
end

function support.read(path)
   return json.parse(path, grain.data.read_text(path))
end

local expected

--- What expected.py wrote.
function support.expected()
   expected = expected or support.read("spec/text/expected.json.gz")
   return expected
end

local scratch

--- The tokenizer in a folder of these files, each a text or a value to write as JSON.
function support.load(files)
   scratch = scratch or system.folder()
   for name, content in entries(files) do
      system.write(
         scratch .. "/" .. name,
         type(content) == "string" and content or json.format(name, content)
      )
   end
   local ok, result = pcall(grain.models.tokenizer, scratch)
   for name in entries(files) do
      os.remove(scratch .. "/" .. name)
   end
   return ok and result or error(result, 0)
end

--- A trained tokenizer's tokenizer.json, with parts replaced. Added tokens and a vocabulary are appended.
function support.document(name, changes)
   local document = support.read(support.path(name) .. "/tokenizer.json")
   local function apply(record, parts)
      for key in entries(check.merge(record, parts)) do
         if key == "added_tokens" or key == "vocab" then
            for _, item in ipairs(parts[key] or {}) do
               table.insert(record[key], item)
            end
         elseif key == "model" and parts.model then
            apply(record.model, parts.model)
         elseif parts[key] ~= nil or json.is_null(parts, key) then
            record[key] = parts[key] or nil
         end
      end
   end
   apply(document, changes or {})
   return document
end

function support.variant(name, changes, config)
   return support.load({
      ["tokenizer.json"] = support.document(name, changes),
      ["tokenizer_config.json"] = config,
   })
end

--- The package writes U+FFFD for bytes that are no character, where grain keeps them. Each run of either
--- becomes one mark.
local function with_marks(text)
   text = text:gsub("[\192-\255]?[\128-\191]*", function(bytes)
      local lead = bytes:byte() or 0
      local length = lead >= 240 and 4 or lead >= 224 and 3 or lead >= 192 and 2 or 0
      local character = #bytes >= length and bytes:sub(1, length) or ""
      return (character == "\239\191\189" and "\255" or character) .. (#character < #bytes and "\255" or "")
   end)
   return (text:gsub("\255+", "\255"))
end

local function listed(tensor)
   return table.concat(tensor:flatten():totable(), " ")
end

--- How a tokenizer differs from the package on a case of cases.py, or nil.
function support.difference(tokenizer, case)
   local options = { pair = case.pair, max_length = case.max_length }
   local ids, offsets, type_ids =
      tokenizer:encode(case.text, check.merge(options, { offsets = true, type_ids = true }))
   local stream, pieces, decoded = tokenizer:stream(), {}, tokenizer:decode(case.ids)
   for i, id in ipairs(case.ids) do
      pieces[i] = stream:add(id)
   end
   for _, row in ipairs({
      { "ids", table.concat(case.ids, " "), listed(ids) },
      { "ids without offsets", table.concat(case.ids, " "), listed(tokenizer:encode(case.text, options)) },
      { "type ids", table.concat(case.type_ids, " "), listed(type_ids) },
      { "offsets", table.concat(case.offsets, " "), listed(offsets) },
      { "text", case.decoded, decoded, with_marks },
      { "plain text", case.plain, tokenizer:decode(ids, { skip_special_tokens = true }), with_marks },
      { "streamed text", decoded, table.concat(pieces) .. stream:finish() },
   }) do
      local what, wanted, actual, blur = unpack(row)
      if wanted and wanted ~= actual and not (blur and blur(wanted) == blur(actual)) then
         return ("the %s of %q and %q:\n%q\n%q"):format(what, case.text, case.pair or "", wanted, actual)
      end
   end
end

return support
