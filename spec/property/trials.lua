-- Choosing what to try on a call. A trial is a list of cases, each a { place, spoil }, to apply together.

local places = require "spec.property.places"
local spoils = require "spec.property.spoils"

local PAIRS = 40

local trials = {}

--- Returns a function that draws from 1 to n. It depends on nothing but the seed and the text, so a
--- fault recurs when its subject runs alone.
function trials.generator(seed, text)
   local state = seed
   for i = 1, #text do
      state = (state * 131 + text:byte(i)) % 2147483646 + 1
   end
   return function(n)
      state = state * 16807 % 2147483647
      return state % n + 1
   end
end

--- The cases in some places whose values they might take, which get past a check of the type; and the
--- others. A row of the op table has none of the others, since its op's example has them.
local function cases_in(call, some_places)
   local likely, unlikely = {}, {}
   for _, place in ipairs(some_places) do
      for _, spoil in ipairs(spoils.for_place(place)) do
         if place.might_take[spoil.group] then
            likely[#likely + 1] = { place = place, spoil = spoil }
         elseif not (call.is_row or place.every) then
            unlikely[#unlikely + 1] = { place = place, spoil = spoil }
         end
      end
   end
   return likely, unlikely
end

local tried = {}

--- One check serves every place that declares the same type, so it need refuse each spoil only once.
local function is_new(case)
   local key = case.place.declared and case.place.declared .. case.spoil.text
   if key and tried[key] then
      return false
   end
   tried[key or ""] = true
   return true
end

--- Every case alone, and some pairs.
local function every(call, pick)
   local planned, likely, unlikely = { {} }, cases_in(call, places(call))
   for _, case in ipairs(likely) do
      planned[#planned + 1] = { case }
   end
   for _ = 1, math.min(#likely, PAIRS) do
      planned[#planned + 1] = { pick(likely), pick(likely) }
   end
   for _, case in ipairs(unlikely) do
      planned[#planned + 1] = is_new(case) and { case } or nil
   end
   return planned
end

--- A few cases in a few places, and one pair.
local function sample(call, pick)
   local all = places(call)
   local likely, unlikely = cases_in(call, { pick(all), pick(all), pick(all) })
   return { {}, { pick(likely) }, { pick(likely) }, { pick(unlikely) }, { pick(likely), pick(likely) } }
end

--- The trials for a call, of which the first spoils nothing.
function trials.plan(call, seed, is_exhaustive)
   local draw = trials.generator(seed, call.title .. call.number)
   return (is_exhaustive and every or sample)(call, function(list)
      return list[1] and list[draw(#list)]
   end)
end

--- As in "2.stride = 0 and 1 = t:flatten()".
function trials.text(trial)
   local words = {}
   for i, case in ipairs(trial) do
      words[i] = case.place.text .. " = " .. case.spoil.text
   end
   return words[1] and table.concat(words, " and ") or "nothing spoilt"
end

return trials
