-- Indexing, searching and rearranging that are composed of gather, scatter and sort.

local rows = require "spec.support.rows"
local T, I = rows.T, rows.I

local function scatter_reduce(reduce, include_self)
   return {
      "scatter_reduce",
      T(2, 3),
      2,
      I(3, 2, 4):holding(2, 0, 2, 2, 1, 1, 0, 1),
      T(2, 4),
      reduce,
      { include_self = include_self },
      torch = ("a.scatter_reduce(1, b, c, '%s', include_self=%d > 0)"):format(
         reduce,
         include_self and 1 or 0
      ),
   }
end

-- stylua: ignore
return {
   scatter_reduce("sum", false),
   scatter_reduce("prod", true),
   scatter_reduce("mean", false),
   scatter_reduce("amax", true),
   scatter_reduce("amin", false),
   { "unflatten", T(2, 6), 2, { -1, 2 }, torch = "a.unflatten(1, (-1, 2))" },
}
