-- The history as a CSV file or as TensorBoard's events. Each row is in the file as soon as its epoch ends.

local bytes = require "grain.ffi.bytes"
local errors = require "grain.errors"
local paths = require "grain.paths"

local WHO = "fit: cannot write the log"
local CSV_EXTENSIONS = { csv = true, log = true, txt = true }

---@param path string
---@param content string
local function append(path, content)
   local file, problem = io.open(path, "ab")
   if file then
      local _, not_written = file:write(content)
      local _, not_closed = file:close()
      problem = not_written or not_closed
   end
   if problem then
      errors.raise("%s: %s", WHO, problem)
   end
end

--- The bytes of a row that ended at some time.
---@alias grain.RowEncoder fun(row: table, time: number): string
--- Gives a log's file, its first bytes, and its encoder.
---@alias grain.LogFormat fun(path: string, columns: string[], time: number): string, string, grain.RowEncoder

---@type grain.LogFormat
local function as_csv(path, columns)
   local cells = {}
   for i, column in ipairs(columns) do
      cells[i] = column:find('[,"\r\n]') and '"' .. column:gsub('"', '""') .. '"' or column
   end
   local function line(row)
      for i, column in ipairs(columns) do
         cells[i] = ("%.9g"):format(row[column])
      end
      return table.concat(cells, ",") .. "\n"
   end
   return path, table.concat(cells, ",") .. "\n", line
end

--- A TensorBoard that is watching never reads a file again, so each run has a new one, which sorts last.
---@param folder string
---@return string
local function new_event_file(folder)
   local now, count = os.time(), 0
   while true do
      count = count + 1
      local path = ("%s/events.out.tfevents.%d.grain.%04d"):format(folder:gsub("/$", ""), now, count)
      if not paths.exists(path) then
         return path
      end
   end
end

---@type grain.LogFormat
local function as_events(folder, columns, started)
   local events, tags = require "grain.train.events", {}
   for _, column in ipairs(columns) do
      tags[#tags + 1] = column ~= "epoch" and column or nil
   end
   local function scalars(row, time)
      return events.scalars(time, row.epoch, tags, row)
   end
   return new_event_file(folder), events.opening(started), scalars
end

--- Starts the log afresh with the rows already done, and returns the function that adds one. So a resumed
--- run has each epoch once, even if the log had run ahead of the checkpoint, or was lost.
---@param path string a CSV file, by its extension; or else a folder for TensorBoard
---@param columns string[]
---@param done? table<string, number>[]
---@return fun(row: table<string, number>)
return function(path, columns, done)
   local is_csv, time = CSV_EXTENSIONS[paths.extension(path)], os.time()
   for _, row in ipairs(done or {}) do
      time = time - row.seconds
   end
   local file, opening, encode = (is_csv and as_csv or as_events)(path, columns, time)
   local function bytes_of(row)
      time = time + row.seconds
      return encode(row, time)
   end
   local parts = { opening }
   for i, row in ipairs(done or {}) do
      parts[i + 1] = bytes_of(row)
   end
   bytes.write(WHO, file, table.concat(parts), true)
   return function(row)
      append(file, bytes_of(row))
   end
end
