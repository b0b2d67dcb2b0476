-- Prints the cases of the op table for expected_values.py, one JSON object to a line.
-- Arguments name the families; the default is all.

local rows = require "spec.support.rows"

local function json(value)
   if type(value) == "string" then
      return '"' .. value:gsub('[\\"]', "\\%0"):gsub("\n", " ") .. '"'
   elseif type(value) ~= "table" then
      return (tostring(value):gsub("inf", "Infinity"):gsub("nan", "NaN"))
   end
   local parts, is_list = {}, value[1] ~= nil or next(value) == nil
   for key, item in (is_list and ipairs or pairs)(value) do
      parts[#parts + 1] = (is_list and "" or json(key) .. ":") .. json(item)
   end
   return (is_list and "[%s]" or "{%s}"):format(table.concat(parts, ","))
end

local wanted = " " .. table.concat(arg, " ") .. " "
for family, list in rows.families() do
   for _, row in ipairs((#arg == 0 or wanted:find(" " .. family .. " ", 1, true)) and list or {}) do
      for _, variant in ipairs(row.torch and rows.VARIANTS or {}) do
         local case = rows.case(row, variant)
         case.family = family
         print(json(case))
      end
   end
end
