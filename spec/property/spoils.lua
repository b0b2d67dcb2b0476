-- The bad values, and putting them among a call's arguments.
--
-- A spoil is a Lua expression. It may use `v`, the valid value; `t`, that or else the call's first
-- tensor; `first`, that first tensor; and `self`, its first argument.

local check = require "grain.core.check"
local grain = require "grain"

local is_plain, is_tensor = check.is_plain, grain.is_tensor

local spoils = {}

-- Values ---------------------------------------------------------------------------------------

local GROUPS = {
   -- Of no use anywhere, so every place must refuse them.
   junk = [[cdata; 2LL; thread; userdata; stale; forged(stale); forged(grain.symbol.variable());
      setmetatable({ _id = 2 ^ 40 }, getmetatable(stale)); setmetatable({}, { __name = 1 })]],
   other = [[nil; true; false; returning(); returning(thread); returning(0 / 0); returning(grain.ones(2, 7));
      grain.Chain; grain.Chain(); forged(grain.Chain()); grain.symbol.variable("s"); grain.ones(2);
      setmetatable({}, { __metatable = false }); self]],
   object = "forged(v); copy(v); setmetatable(copy(v), getmetatable(v))",
   number = [[0 / 0; 1 / 0; -1 / 0; 0.5; -0.5; 0; 1; -1; 2; 3; 13; -13; 2 ^ -1074; 2 ^ 31 - 1; 2 ^ 31;
      -2 ^ 31; 2 ^ 32 + 1; 2 ^ 40; 2 ^ 53; -2 ^ 53; 2 ^ 62; -2 ^ 63; 2 ^ 1023]],
   string = [[""; "junk"; "2"; "%s%n"; "a\0b"; ("long"):rep(2000); "\255\n"; "int8"; "bool"; "float16";
      "cuda"; "meta"]],
   list = [[{}; { {} }; { 0 }; { 1, 1 }; { -1, -1 }; { 0 / 0, 0.5 }; { 2 ^ 32, 2 ^ 32 }; { 0, 2 ^ 40 };
      { 2 ^ 22, 2 ^ 21, 2 ^ 21 }; { 2 ^ 53, 2 ^ 53 }; repeated(1, 12); repeated(1, 13); repeated(1, 9000);
      repeated(v[1], 9000); { 1, nil, 1 }; { [2 ^ 30] = 1 }; { 1, junk = 1 }; { junk = 1 }; { [true] = 1 };
      { "junk" }; { stale }; { thread }; cyclic(1); cyclic("junk"); nested(20000)]],
   tensor = [[t:to("bool"); t:to("uint8"); t:to("int64"); t:to("float16"); t:to("float32"); t:to("float64");
      filled(t, 0 / 0); filled(t, 1 / 0); filled(t, 0); filled(t, -1); filled(t, 2 ^ 31); filled(t, 2 ^ 62);
      filled(t, -2 ^ 63); t:flatten()[1]; t:flatten(); t:unsqueeze(1); t:view(padded(t.shape, 12));
      sized(t, 1, 0); sized(t, 2, 0); sized(t, -1, 0); sized(t, 1, 1); sized(t, -1, 1); sized(t, -1, 7);
      sized(sized(t, 1, 0), -1, 2 ^ 40); sized(sized(t, -1, 0), 1, 2 ^ 40); grain.ones(9000);
      grain.parameter(t); grain.parameter(t) * 1]],
   -- The call must give what it gives on separate, contiguous copies.
   alias = [[first; first[1]; first:transpose(1, -1); overlapping(t); t:narrow(1, 1, 1):expand(t.shape);
      t:transpose(1, -1):contiguous():transpose(1, -1); grain.stack({ t, t }, -1):select(-1, 2)]],
}

local NEED_THEIR_KIND = { object = true, tensor = true, alias = true }

--- What the expressions may use.
local tools = {
   grain = grain,
   getmetatable = getmetatable,
   setmetatable = setmetatable,
   cdata = require("ffi").new("int[1]"),
   thread = coroutine.create(function() end),
   userdata = newproxy(),
   copy = check.merge,
}

grain.scope(function()
   tools.stale = grain.ones(2)
end)

function tools.forged(object)
   return setmetatable({}, getmetatable(object))
end

function tools.returning(value)
   return function()
      return value
   end
end

function tools.repeated(value, count)
   local list = {}
   for i = 1, count do
      list[i] = value
   end
   return list
end

function tools.padded(shape, rank)
   return table.move(shape, 1, #shape, rank - #shape + 1, tools.repeated(1, rank))
end

function tools.cyclic(key)
   local loop = {}
   loop[key] = loop
   return loop
end

local nests = {}

function tools.nested(depth)
   for _ = 1, nests[depth] and 0 or depth do
      nests[depth] = { nests[depth] }
   end
   return nests[depth]
end

function tools.filled(x, value)
   return grain.full(x.shape, value, { dtype = x.dtype })
end

function tools.sized(x, axis, size)
   local shape = x.shape
   shape[axis > 0 and axis or #shape] = size
   return grain.ones(shape, { dtype = x.dtype })
end

--- The tensors of one call that pass through here lie in one buffer, each an element after the last.
function tools.overlapping(x)
   local shared = tools.buffers[x.dtype] or { grain.zeros(2 ^ 12, { dtype = x.dtype }), 0 }
   tools.buffers[x.dtype], shared[2] = shared, shared[2] + 1
   return shared[1]:narrow(1, shared[2], x:numel()):view(x.shape):copy_(x:detach())
end

local function spoil_of(text, group)
   return { text = text, group = group, make = assert(load("return " .. text, "=spoil", "t", tools)) }
end

local ALL = {}
for _, group in ipairs(check.names(GROUPS)) do
   for text in GROUPS[group]:gmatch("%s*([^;]+)") do
      ALL[#ALL + 1] = spoil_of(text, group)
   end
end

--- The spoils that make sense in a place, and each word or boolean that it declares as a "choice".
function spoils.for_place(place)
   local list = {}
   for _, spoil in ipairs(ALL) do
      list[#list + 1] = (place.might_take[spoil.group] or not NEED_THEIR_KIND[spoil.group]) and spoil or nil
   end
   for word in (place.declared or ""):gsub("boolean", "true|false"):gmatch("[^|, ]+") do
      list[#list + 1] = (word:find('^".*"$') or word == "true" or word == "false")
            and spoil_of(word, "choice")
         or nil
   end
   return list
end

-- Applying -------------------------------------------------------------------------------------

local DEEPEST = 4

--- A copy of the arguments, with `change(value)` in place of each value that passes the test.
function spoils.map(args, test, change)
   local function copy(value, depth)
      if test(value) then
         return change(value)
      elseif not is_plain(value) or depth > DEEPEST then
         return value
      end
      local result = check.merge(value)
      for _, key in ipairs(depth > 0 and check.names(value) or {}) do
         result[key] = copy(value[key], depth + 1)
      end
      for i = 1, depth > 0 and #value or value.n do
         result[i] = copy(value[i], depth + 1)
      end
      return result
   end
   return copy(args, 0)
end

--- The first value among the arguments that passes the test.
function spoils.find(args, test)
   local found
   spoils.map(args, test, function(value)
      found = found or value
   end)
   return found
end

local function replaced(holder, path, depth, change)
   if depth > #path then
      return change(holder)
   end
   local copy = check.merge(is_plain(holder) and holder or {})
   copy[path[depth]] = replaced(copy[path[depth]], path, depth + 1, change)
   return copy
end

local function apply_one(args, place, spoil)
   tools.self, tools.first, tools.buffers = args[1], spoils.find(args, is_tensor), {}
   local function change(value)
      tools.v, tools.t = value, is_tensor(value) and value or tools.first
      return (spoil.make())
   end
   if place.every then
      return spoils.map(args, place.every, change)
   end
   local spoilt = replaced(args, place.path, 1, change)
   spoilt.n = math.max(args.n, place.path[1])
   return spoilt
end

--- A spoilt copy of the arguments. It raises where a spoil makes no sense, as a scalar has no rows.
function spoils.apply(args, trial)
   for _, case in ipairs(trial) do
      args = apply_one(args, case.place, case.spoil)
   end
   return args
end

return spoils
