-- Prints a page of the manual as a Jupyter notebook, with a cell for each block of Lua.
-- Usage: scripts/grain scripts/notebook.lua docs/tutorial.md >docs/tutorial.ipynb

local json = require "grain.text.json"

local cells, NULL = {}, {}

local function add(kind, text)
   local source = {}
   for line in text:match("^%s*(.-)%s*$"):gmatch("[^\n]*\n?") do
      source[#source + 1] = line ~= "" and line or nil
   end
   local cell = { cell_type = kind, id = "cell-" .. #cells + 1, metadata = {}, source = source }
   if kind == "code" then
      cell.execution_count, cell.outputs = NULL, json.list({})
   end
   cells[#cells + 1] = source[1] and cell or nil
end

local rest = require("grain").data.read_text(arg[1]):gsub("(.-)\n```lua\n(.-)\n```", function(prose, code)
   add("markdown", prose)
   add("code", code)
   return ""
end)
add("markdown", rest)

local kernel = { name = "grain", display_name = "grain", language = "lua" }
local notebook = { cells = cells, metadata = { kernelspec = kernel }, nbformat = 4, nbformat_minor = 5 }
io.write(json.format("notebook", notebook, NULL))
