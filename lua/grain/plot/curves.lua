-- The figure of a training's history.

local chart = require "grain.plot.chart"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local new_figure = require "grain.plot.figure"
local series = require "grain.plot.series"

local WHO = "plot"

local OPTIONS = check.merge(chart.OPTIONS, {
   columns = check.list("a list of names", check.string().test, 1)(),
})

---@param history table[]
---@param column string
---@return grain.Tensor
local function values_of(history, column)
   local values = {}
   for i, row in ipairs(history) do
      values[i] = type(row[column]) == "number" and row[column] or 0 / 0
   end
   return (series.vector(WHO, column, values))
end

--- A panel for the loss and then for each metric: its title, its columns, and their names.
---@param numeric table<string, boolean>
---@return { title: string?, columns: string[], names: string[] }[]
local function usual_panels(numeric)
   local panels = {}
   for _, column in ipairs(check.names(numeric)) do
      local is_paired = column:find("^val_") and numeric[column:sub(5)]
      if column ~= "epoch" and column ~= "seconds" and not is_paired then
         local validation = numeric["val_" .. column] and "val_" .. column
         local names = validation and { "training", "validation" } or {}
         table.insert(
            panels,
            column == "loss" and 1 or #panels + 1,
            { title = column, columns = { column, validation }, names = names }
         )
      end
   end
   return panels[1] and panels or { { title = "loss", columns = {}, names = {} } }
end

---@param history table[]
---@param options? table
---@return grain.Figure
return function(history, options)
   local given, numeric = check.options(WHO, options, OPTIONS), {}
   for _, row in ipairs(history) do
      for column, value in entries(row) do
         numeric[column] = numeric[column] or type(value) == "number" or nil
      end
   end
   local epochs, panels = values_of(history, "epoch"), {}
   for i, panel in
      ipairs(
         given.columns and { { columns = given.columns, names = given.columns } } or usual_panels(numeric)
      )
   do
      local list = {}
      for j, column in ipairs(panel.columns) do
         if history[1] and not numeric[column] then
            check.unknown(WHO, "column", column, numeric)
         end
         list[j] = series.new(WHO, panel.names[j], epochs, values_of(history, column))
      end
      local settings = check.merge({ x_label = "epoch" }, given)
      settings.title = panel.title
      panels[i] = chart.of_points(WHO, "line", list, settings)
   end
   return (new_figure(panels, given.title))
end
