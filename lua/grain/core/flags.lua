-- `grain.options`: parsing a script's command line into typed flags and positional arguments, with --help.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local native = require "grain.ffi.native"
local printing = require "grain.core.printing"

local TYPES =
   { boolean = check.boolean(), integer = check.integer(), number = check.number(), string = check.string() }
local BOOLEANS = { ["true"] = true, ["false"] = false }

local FIELDS = {
   default = check.any(),
   type = check.one_of(check.names(TYPES)),
   help = check.string(""),
   choices = check.list("a list of strings or numbers", function(choice)
      return type(choice) == "string" or type(choice) == "number"
   end, 1)(),
   min = check.number(),
   max = check.number(),
   position = check.count(),
   required = check.boolean(false),
}

---@class grain.Flag
---@field name string
---@field spelling string such as "--batch-size"
---@field type string
---@field help string
---@field default any
---@field choices? any[]
---@field min? number
---@field max? number
---@field position? integer
---@field required boolean

--- What a flag's value must be, if `value` is not that.
---@param flag grain.Flag
---@param value any
---@return string?
local function fault_in(flag, value)
   if flag.choices then
      for _, choice in ipairs(flag.choices) do
         if value == choice then
            return nil
         end
      end
      return "one of " .. table.concat(flag.choices, ", ")
   elseif not TYPES[flag.type].test(value) then
      return TYPES[flag.type].what
   elseif flag.min and value < flag.min then
      return "at least " .. flag.min
   end
   return flag.max and value > flag.max and "at most " .. flag.max or nil
end

---@param name string
---@param declared any a default, or a table of FIELDS
---@return grain.Flag
local function declare(name, declared)
   local who = ("options: '%s'"):format(name)
   local flag = check.options(who, type(declared) == "table" and declared or { default = declared }, FIELDS)
   local sample = flag.choices and flag.choices[1] or flag.min or flag.max or flag.default
   flag.name, flag.spelling = name, "--" .. name:gsub("_", "-")
   flag.type = flag.type or (TYPES[type(sample)] and type(sample) or "string")
   if name == "help" or not name:find("^%a[%w_]*$") then
      errors.raise("%s cannot be the name of a flag", who)
   elseif (flag.min or flag.max) and flag.type ~= "number" and flag.type ~= "integer" then
      errors.raise("%s: 'min' and 'max' are for numbers", who)
   elseif flag.default ~= nil and fault_in(flag, flag.default) then
      errors.raise(
         "%s: the default must be %s, not %s",
         who,
         fault_in(flag, flag.default),
         errors.describe(flag.default)
      )
   end
   return flag
end

---@class grain.Command
---@field description? string
---@field flags grain.Flag[] the positional ones in order, then the others by name
---@field by_spelling table<string, grain.Flag>

---@param declared table
---@return grain.Command
local function command_of(declared)
   local flags, by_spelling = {}, {}
   for i, name in ipairs(check.names(declared)) do
      flags[i] = declare(name, declared[name])
      by_spelling[flags[i].spelling] = flags[i]
   end
   table.sort(flags, function(a, b)
      if a.position ~= b.position then
         return (a.position or math.huge) < (b.position or math.huge)
      end
      return a.name < b.name
   end)
   for i, flag in ipairs(flags) do
      if flag.position and flag.position ~= i then
         errors.raise(
            "options: positions must count from 1 without gaps or repeats, but '%s' has %d",
            flag.name,
            flag.position
         )
      end
   end
   if declared[2] ~= nil or not (declared[1] == nil or type(declared[1]) == "string") then
      errors.raise("options: only the description, a string, goes without a name")
   end
   return { description = declared[1], flags = flags, by_spelling = by_spelling }
end

---@param command grain.Command
---@param script string
---@return string
local function usage(command, script)
   local words = { "usage: grain", script }
   for _, flag in ipairs(command.flags) do
      if flag.position then
         words[#words + 1] = (flag.required and "%s" or "[%s]"):format(flag.name:upper())
      elseif flag.required then
         words[#words + 1] = flag.spelling .. " " .. flag.type:upper()
      end
   end
   return table.concat(words, " ") .. " [options]"
end

--- The two columns of a flag's line in the help.
---@param flag grain.Flag
---@return string[]
local function help_row(flag)
   local form = flag.spelling
      .. " "
      .. (flag.choices and table.concat(flag.choices, "|") or flag.type:upper())
   if flag.type == "boolean" then
      form = flag.default and "--[no-]" .. flag.spelling:sub(3) or flag.spelling
   end
   local notes = {}
   notes[#notes + 1] = flag.min and "at least " .. flag.min
   notes[#notes + 1] = flag.max and "at most " .. flag.max
   notes[#notes + 1] = flag.required and "required"
      or flag.default and "default " .. tostring(flag.default)
      or nil
   local note = notes[1] and "(" .. table.concat(notes, ", ") .. ")" or ""
   return {
      (flag.position and flag.name:upper() .. ", " or "") .. form,
      (flag.help .. " " .. note):match("^ *(.-) *$"),
   }
end

---@param command grain.Command
---@param script string
---@return string
local function help(command, script)
   local rows, lines = {}, { usage(command, script), "" }
   for _, flag in ipairs(command.flags) do
      local form, text = unpack(help_row(flag))
      for line in (text .. "\n"):gmatch("(.-)\n") do
         rows[#rows + 1], form = { form, line }, ""
      end
   end
   rows[#rows + 1] = { "-h, --help", "show this and exit" }
   lines[3] = command.description and command.description .. "\n"
   for _, line in ipairs(printing.aligned(rows)) do
      lines[#lines + 1] = "  " .. line
   end
   return table.concat(lines, "\n")
end

-- The parsing functions below return an error message, or nil on success.

---@param values table
---@param flag grain.Flag
---@param text string
---@return string?
local function assign(values, flag, text)
   ---@type any
   local value = text
   if flag.type == "boolean" then
      value = BOOLEANS[text]
   elseif flag.type ~= "string" then
      value = tonumber(text)
   end
   for _, choice in ipairs(flag.choices or {}) do -- which may mix words and numbers
      value = (choice == text or choice == tonumber(text)) and choice or value
   end
   values[flag.name] = value
   local fault = fault_in(flag, value)
   return fault and ("%s must be %s, not %s"):format(flag.spelling, fault, errors.describe(text))
end

---@param command grain.Command
---@param values table
---@param word string
---@param rest string[] the arguments that follow, from which it may take one
---@return string?
local function take_flag(command, values, word, rest)
   local spelling, text = word:match("^([^=]*)=(.*)$")
   spelling = (spelling or word):gsub("_", "-")
   local flag, negated = command.by_spelling[spelling], command.by_spelling[spelling:gsub("^%-%-no%-", "--")]
   if not flag and not text and negated and negated.type == "boolean" then
      return assign(values, negated, "false")
   elseif not flag then
      local known = check.names(check.merge(command.by_spelling, { ["--help"] = true }))
      local nearest = native.nearest(spelling, known)
      return ("unknown option %s%s"):format(word, nearest and (" (did you mean %s?)"):format(nearest) or "")
   elseif not text and flag.type == "boolean" then
      text = BOOLEANS[rest[1]] ~= nil and table.remove(rest, 1) or "true"
   elseif not text and rest[1] and not rest[1]:find("^%-%-") then
      text = table.remove(rest, 1)
   end
   return not text and flag.spelling .. " needs a value" or assign(values, flag, text)
end

local WANTS_HELP = "help"

---@param command grain.Command
---@param values table
---@param rest string[] which it uses up
---@return string?
local function parse(command, values, rest)
   local unnamed, only_positional, problem = {}, false, nil
   while rest[1] do
      local word = table.remove(rest, 1)
      if only_positional or not word:find("^%-.") or tonumber(word) then
         unnamed[#unnamed + 1] = word
      elseif word == "--" then
         only_positional = true
      elseif word == "--help" or word == "-h" then
         return WANTS_HELP
      else
         problem = problem or take_flag(command, values, word, rest)
      end
   end
   for _, flag in ipairs(command.flags) do
      if values[flag.name] == nil and flag.position and unnamed[1] then
         problem = problem or assign(values, flag, table.remove(unnamed, 1))
      elseif values[flag.name] == nil and flag.required then
         problem = problem or (flag.position and flag.name:upper() or flag.spelling) .. " is required"
      elseif values[flag.name] == nil then
         values[flag.name] = flag.default
      end
   end
   return problem or unnamed[1] and "unexpected argument " .. errors.describe(unnamed[1])
end

--- Reads the script's command line, and returns its values by name. `declared` maps each name to a default,
--- or to a table of default, type ("number", "integer", "string" or "boolean"), help, choices, min, max,
--- position and required. A string at [1] describes the script. `--help` prints the flags and exits, and a
--- mistake exits with status 2. Given a list of `arguments` to read, it raises those messages instead.
---@param declared table
---@param arguments? string[]
---@return table<string, any>
local function options(declared, arguments)
   local command = command_of(check.argument("options", "declared", declared, check.table()))
   local line = rawget(_G, "arg")
   local script = arguments == nil and type(line) == "table" and line[0] or nil
   local words = script and { unpack(line) }
      or check.argument("options", "arguments", arguments or {}, check.strings())
   local values = {}
   local problem = parse(command, values, check.merge(words))
   if script and problem == WANTS_HELP then
      io.stdout:write(help(command, script), "\n")
      os.exit(0)
   elseif script and problem then
      printing.note("%s: %s", script, problem)
      printing.note("%s; --help lists them", usage(command, script))
      os.exit(2)
   elseif problem == WANTS_HELP then
      errors.raise_verbatim("options: " .. help(command, "SCRIPT"))
   elseif problem then
      errors.raise("options: %s", problem)
   end
   return values
end

return { options = options }
