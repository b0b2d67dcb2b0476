-- The history that `fit` returns: a list with a row for each epoch, and a `plot` method.

local check = require "grain.core.check"
local lazy_require = require "grain.core.lazy_require"

---@class grain.History
---@field [integer] table<string, any>
local History = {}
local meta = { __name = "History", __index = History, __data = true } -- so it is saved as its rows

local HISTORY = check.rule("a history", function(value)
   return getmetatable(value) == meta and check.is_list_of(check.merge(value), check.is_plain)
end)()

--- Plots the training and validation curves by epoch, with one panel for the loss and one for each metric.
---@param options? table columns (those to draw, in one panel), and the options of `plot.line`
---@return grain.Figure
function History:plot(options)
   return (lazy_require("grain.plot.curves")(check.argument("plot", "self", self, HISTORY), options))
end

--- Gives `rows` the methods of a history, and returns it.
---@param rows table<string, any>[]
---@return grain.History
return function(rows)
   return setmetatable(rows, meta)
end
