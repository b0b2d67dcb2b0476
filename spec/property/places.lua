-- The places in a call that can be spoilt: its arguments, its options, and what their tables hold.
--
-- A place has a `path` of keys from the list of arguments, or else is `every` value that passes a test.
-- It may have a `valid` value, and the type that an op's schema or an option's rule has `declared`.
-- `might_take` is a set of the groups of spoils. It `is_read` unless the function may ignore it.

local check = require "grain.core.check"
local grain = require "grain"
local spoils = require "spec.property.spoils"

local is_plain, is_tensor = check.is_plain, grain.is_tensor
local DEEPEST = 4

local function is_number(value)
   return type(value) == "number"
end

local function is_record(value)
   return is_plain(value) and value[1] == nil and next(value) ~= nil
end

local function groups_for(valid, declared)
   local function says(...)
      for _, word in ipairs({ ... }) do
         if (declared or ""):find(word, 1, true) then
            return true
         end
      end
   end
   local takes_tensors = is_tensor(valid) or says("Tensor", "tensor", "a value")
   return {
      choice = true,
      other = says("function", "a value"),
      object = type(valid) == "table" and not is_plain(valid),
      number = is_number(valid) or says("integer", "number"),
      string = type(valid) == "string" or says("string", "DType", "path"),
      list = is_plain(valid) or says("[]", "list", "table"),
      tensor = takes_tensors,
      alias = takes_tensors,
   }
end

--- Adds a place, and those inside its valid value: each field, and the ends of a list.
local function add(places, path, valid, declared, is_read)
   places[#places + 1] = {
      text = table.concat(path, "."),
      path = path,
      valid = valid,
      declared = declared,
      might_take = groups_for(valid, declared),
      is_read = is_read,
   }
   local keys = is_plain(valid) and #path < DEEPEST and check.names(valid)
   if keys then
      keys[#keys + 1] = valid[1] ~= nil and 1 or nil
      keys[#keys + 1] = #valid > 1 and #valid or nil
   end
   for _, key in ipairs(keys or {}) do
      local inner = { unpack(path) }
      inner[#inner + 1] = key
      add(
         places,
         inner,
         valid[key],
         is_number(key) and (declared or ""):match("([^|]*)%[%]$") or nil,
         is_read
      )
   end
end

local function add_for_op(places, args, parameters)
   local last = is_record(args[args.n]) and args.n or args.n + 1
   local options, spread = args[last] or {}, nil
   for i = 1, last do
      local parameter = spread or parameters[i] or { type = "nothing" }
      spread = parameter.spread and not is_plain(args[i]) and parameter or nil
      add(places, { i }, i < last and args[i] or nil, parameter.type, true)
   end
   for i, parameter in ipairs(parameters) do
      if i >= last or parameter.by_name_only or args[i] == nil then
         add(places, { last, parameter.name }, options[parameter.name], parameter.type, true)
      end
   end
end

local function add_for_function(places, call)
   local args, about = call.args, debug.getinfo(call.fn, "u")
   local last, read = is_record(args[args.n]) and args.n or args.n + 1, math.max(args.n, about.nparams)
   -- Lua only gives a metamethod its own kind of object.
   for i = call.event and 2 or 1, about.isvararg and args.n + 1 or about.nparams do
      add(places, { i }, args[i], nil, i <= read and call.event ~= "__index")
      last = debug.getlocal(call.fn, i) == "options" and i or last
   end
   for _, name in ipairs(check.names(call.options)) do
      local rule = call.options[name]
      if not (is_record(args[last]) and args[last][name] ~= nil) then
         add(places, { last, name }, rule.default, rule.what, last <= read)
      end
   end
end

local EVERY = {
   { text = "every number", every = is_number, might_take = { number = true } },
   { text = "every tensor", every = is_tensor, might_take = { tensor = true, alias = true } },
}

return function(call)
   local places = {}
   if call.schema then
      add_for_op(places, call.args, call.schema.parameters)
   else
      add_for_function(places, call)
   end
   for _, place in ipairs(EVERY) do
      places[#places + 1] = spoils.find(call.args, place.every) and place or nil
   end
   return places
end
