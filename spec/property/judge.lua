-- Making a spoilt call, and finding what is wrong with its outcome.

local check = require "grain.core.check"
local excepts = require "spec.property.exceptions"
local ffi = require "ffi"
local fields = require "grain.cli.repl.fields"
local grain = require "grain"
local members = require "grain.chain.members"
local native = require "grain.ffi.native"
local pack = require "grain.core.pack"
local spoils = require "spec.property.spoils"

local is_tensor = grain.is_tensor
local MOST_READ, MOST_USED, MOST_NOTED, DEEPEST = 2 ^ 20, 4, 150, 4

local judge = {}

--- Raises a fault, as opposed to one of grain's errors.
local function fault(format, ...)
   error({ fault = format:format(...) })
end

-- Errors ---------------------------------------------------------------------------------------

local RAW = {
   "attempt to ",
   "bad argument",
   "stack overflow",
   "not enough memory",
   "table overflow",
   "cannot convert '",
   "too many results",
   "assertion failed",
   "(null)",
}

--- An error must be placed at the caller's line, and be in grain's words. The example's own functions
--- may fail as they like.
local function review(message)
   if type(message) == "table" and message.fault then
      error(message)
   end
   message = tostring(message)
   local is_callers = message:find("^[^:]*spec/property/%a+%.lua:%d+: ")
   local is_grains = message:gsub("%S*spec/property/%a+%.lua", ""):find("grain/[%w_/]+%.lua:%d")
   if is_grains or not (is_callers or message:find("^example:%d+: ")) then
      fault("misplaced error: %s", message)
   end
   for _, words in ipairs(is_callers and RAW or {}) do
      if message:find(words, 1, true) then
         fault("raw error: %s", message)
      end
   end
end

--- The results, packed; or nil and an error that passes review. No tail call hides the caller's line.
local function attempt(fn, ...)
   local ok, outcome = pcall(function(...)
      return (pack(fn(...)))
   end, ...)
   if not ok then
      review(outcome)
   end
   return ok and outcome or nil, outcome
end

local function attempt_with(fn, args)
   grain.seed(1)
   return attempt(fn, unpack(args, 1, args.n))
end

-- Arguments ------------------------------------------------------------------------------------

local function is_live(value)
   return is_tensor(value) and pcall(native.describe, value)
end

--- Adds to `parts` what a value holds. A class counts as a constant.
local function note(value, parts, depth)
   local meta = getmetatable(value)
   if #parts > MOST_NOTED then
      return
   elseif is_live(value) then
      local about = native.describe(value)
      parts[#parts + 1] = about.numel < MOST_READ and ffi.string(native.values(value), 8 * about.numel) or ""
      parts[#parts + 1] = table.concat(value.shape, "x") .. value.dtype .. tostring(value.requires_grad)
      return value.requires_grad and note(value.grad, parts, depth)
   elseif type(value) ~= "table" or depth > DEEPEST or rawget(value, "super") then
      parts[#parts + 1] = type(value) == "table" and "" or tostring(value)
      return
   elseif members.is_chain(value) then
      parts[#parts + 1], value = tostring(value.training), members.state(value).fields
   elseif type(meta) == "table" and rawget(meta, "__state") then
      value = { (select(2, pcall(meta.__state.get, value))) }
   end
   for _, key in ipairs(check.names(value)) do
      parts[#parts + 1] = key
      note(rawget(value, key), parts, depth + 1)
   end
   local count = rawget(value, "n") -- of a packed list, unless it is an option
   for i = 1, math.min(type(count) == "number" and count or #value, MOST_NOTED) do
      note(rawget(value, i), parts, depth + 1)
   end
end

--- A string that changes with anything that the arguments hold.
local function fingerprint(args)
   local parts = {}
   note(args, parts, 0)
   return table.concat(parts, " ")
end

--- No place takes junk. An op takes no fraction or NaN for an integer. No other function takes a NaN, or
--- a string of digits for anything but a string.
local function must_refuse(call, place, spoil)
   if not place.is_read or excepts("takes_anything", call, place.text) then
      return false
   elseif spoil.group == "junk" then
      return true
   elseif call.schema then
      return (spoil.text == "0 / 0" or spoil.text == "0.5") and (place.declared or ""):find("^integer")
   end
   local is_digits = spoil.text == '"2"' and place.valid ~= nil and type(place.valid) ~= "string"
   return (spoil.text == "0 / 0" or is_digits) and not excepts("takes_data", call, place.text)
end

-- Results --------------------------------------------------------------------------------------

local function read_tensor(x)
   local count = 1
   for _, size in ipairs(x.shape) do
      count = size >= 0 and count * size or -1
   end
   if count ~= x:numel() or count >= 2 ^ 53 then
      fault("a result has the shape %s", table.concat(x.shape, "x"))
   elseif count < MOST_READ then
      native.values(x)
      if x.requires_grad then
         attempt(x.backward, x, x:ones_like())
      end
   end
end

local function use_function(fn, ...)
   local output = (attempt(fn, ...) or {})[1]
   return is_live(output) and read_tensor(output)
end

--- What to do with an object that has each of these methods, since a bad setting may only tell later.
local USES = {
   batches = function(loader)
      loader:batches()()
   end,
   get = function(set)
      set:get(1)
   end,
   svg = function(figure)
      figure:svg()
      figure:text()
      figure:png({ scale = 1 })
   end,
   log_prob = function(distribution)
      read_tensor(distribution:log_prob(distribution:sample()))
   end,
   to_json = function(symbol)
      grain.symbol.from_json(symbol:to_json()):simple_bind("cpu", { x = { 2, 3, 4, 4 } }):forward()
   end,
   backward = function(executor)
      executor:forward(nil, { train = true })
      executor:backward()
   end,
   step = function(stepped)
      for _ = 1, 3 do
         stepped:step(not stepped.zero_grad and 1 or nil)
      end
   end,
}

--- A new chain is called as the example goes on to call its own.
local function use(call, result)
   if is_tensor(result) then
      return is_live(result) and read_tensor(result)
   elseif type(result) == "function" then
      return use_function(result, grain.parameter(grain.ones(2)))
   elseif type(result) ~= "table" or type(getmetatable(result)) ~= "table" then
      return
   end
   attempt(tostring, result)
   for _, name in ipairs(check.names(USES)) do
      if fields.get(result, name) then
         attempt(USES[name], result)
      end
   end
   for _, later in ipairs(call.later) do
      if later.event == "__call" and getmetatable(later.args[1]) == getmetatable(result) then
         return use_function(result, unpack(later.args, 2, later.args.n))
      end
   end
end

local function compare(results, others, how)
   for i = 1, results.n do
      local a, b = results[i], others[i]
      if is_live(a) and is_live(b) and a:numel() < MOST_READ then
         local is_alike = a.dtype == b.dtype and table.concat(a.shape, "x") == table.concat(b.shape, "x")
         if not (is_alike and grain.allclose(a, b, { rtol = 1e-2, atol = 1e-3, equal_nan = true })) then
            fault("result %d differs %s", i, how)
         end
      end
   end
end

local function separate(x)
   return x.requires_grad and x or x:contiguous():clone()
end

--- Runs the op on variables that are bound to copies of its tensors. Returns what it gives, if anything.
local function on_symbols(call, args)
   local tensors, count = {}, 0
   local variables = spoils.map(args, is_live, function(x)
      count = count + 1
      tensors["x" .. count] = x:detach():clone()
      return grain.symbol.variable("x" .. count)
   end)
   local is_method = grain.symbol.is_symbol(variables[1]) and grain[call.name] == call.fn
   local results = count > 0 and attempt_with(is_method and variables[1][call.name] or call.fn, variables)
   return results
      and (attempt(function()
         return grain.symbol.group({ unpack(results) }):bind("cpu", tensors):forward(nil, { train = true })
      end) or {})[1]
end

local function trainable(x)
   return x.dtype:find("float") and grain.parameter(x) or x
end

-- Verdicts -------------------------------------------------------------------------------------

--- Returns whether the call was refused.
local function try(call, args, trial, with_symbols)
   local only = not trial[2] and trial[1]
   local is_aliased = only and only.spoil.group == "alias"
   local apart = is_aliased and attempt_with(call.fn, spoils.map(args, is_live, separate))
   local symbolic = with_symbols and on_symbols(call, args)
   local before = fingerprint(args)
   local results, message = attempt_with(call.fn, args)
   if not results then
      if fingerprint(args) ~= before and not excepts("works_in_steps", call) then
         fault("an argument changed, despite the error: %s", message)
      elseif symbolic and not call.name:find("_$") then -- a symbol is no view, and takes no gradient
         fault("symbols accept what tensors refuse: %s", message)
      end
      return true
   elseif only and must_refuse(call, only.place, only.spoil) then
      fault("accepted")
   end
   if (apart or symbolic) and not excepts("varies", call) then
      compare(results, apart or {}, "from that on separate copies")
      compare(results, symbolic or {}, "on symbols")
   end
   for i = 1, math.min(results.n, MOST_USED) do
      use(call, results[i])
   end
   if call.schema and not call.name:find("_$") then -- once more, to run its gradient
      use_function(call.fn, unpack(spoils.map(args, is_live, trainable), 1, args.n))
   end
   return false
end

--- Returns what is wrong, if anything; and otherwise whether the call was rightly refused.
function judge.verdict(call, args, trial, with_symbols)
   local ok, outcome = pcall(try, call, args, trial, with_symbols)
   if ok then
      return nil, outcome
   end
   return type(outcome) == "table" and outcome.fault or "a result cannot be used: " .. tostring(outcome)
end

--- Makes the valid call, to learn the rule of each option that it checks.
function judge.options_of(call)
   local options, rules = check.options, {}
   function check.options(who, given, own)
      rules = check.merge(own, rules)
      return options(who, given, own)
   end
   pcall(call.fn, unpack(call.args, 1, call.args.n))
   check.options = options
   return rules
end

return judge
