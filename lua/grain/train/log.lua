-- Logging the history to a CSV file or for TensorBoard. Each row is written as soon as its epoch ends.

local bytes = require "grain.ffi.bytes"
local data_sets = require "grain.ffi.data_sets"
local errors = require "grain.core.errors"
local lazy_require = require "grain.core.lazy_require"
local paths = require "grain.core.paths"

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

--- Encodes the row of an epoch that ended at `time`.
---@alias grain.RowEncoder fun(row: table, time: number): string
--- Takes a path, the columns and the start time. Returns the log's file, its header, its row encoder, and the
--- files of earlier runs to delete.
---@alias grain.LogFormat fun(path: string, ...: any): string, string, grain.RowEncoder, string[]

--- Whether a file holds a log's header, a row of numbers for each epoch from 1, and nothing else. The last
--- row may have been cut short.
---@param file file*
---@return boolean
local function is_csv_log(file)
   if file:read(#"epoch,loss,") ~= "epoch,loss," then
      return false
   end
   local names, rows = file:read("*a"):gsub('"[^"]*"', ""):match("^([^\n]*)seconds\n(.*)")
   if not names then
      return false
   end
   local cells, epoch = select(2, names:gsub(",", "")) + 2, 0
   for row, ending in rows:gmatch("([^\n]+)(\n?)") do
      epoch = epoch + 1
      local first, count = row:gsub(",[-+.%deinfa]*", "")
      if ending == "" and (count < cells and tostring(epoch):find(first, 1, true) == 1) then
         return true
      elseif first ~= tostring(epoch) or count ~= cells then
         return false
      end
   end
   return true
end

---@type grain.LogFormat
local function as_csv(path, columns)
   if not paths.may_replace(path, is_csv_log) then
      errors.raise(
         "%s: %s is not a log of grain's, and would be lost; move it, or choose another path",
         WHO,
         path
      )
   end
   local cells = {}
   for i, column in ipairs(columns) do
      local name = column:gsub("^%s*[=+@-]", "'%0") -- a spreadsheet would run it as a formula
      cells[i] = name:find('[,;"\t\r\n]') and '"' .. name:gsub('"', '""') .. '"' or name
   end
   local function line(row)
      for i, column in ipairs(columns) do
         cells[i] = ("%.9g"):format(row[column])
      end
      return table.concat(cells, ",") .. "\n"
   end
   return path, table.concat(cells, ",") .. "\n", line, {}
end

--- A running TensorBoard never rereads a file, so each run writes a new one whose name sorts last. A
--- TensorBoard started later would still show the tags of the earlier files, so those must be deleted.
---@param folder string
---@return string file
---@return string[] earlier grain's files
---@return boolean is_shared whether it has another tool's events
local function scan_folder(folder)
   local now, count, old_files, is_shared = os.time(), 0, {}, false
   local files = paths.exists(folder .. "/") and data_sets.walk(WHO, folder, true) or function() end
   for path, is_folder in files do
      local name = not is_folder and path:match("[^/]*$") or ""
      local time, number = name:match("^events%.out%.tfevents%.(%d+)%.grain%.(%d%d%d%d+)$")
      if time then
         old_files[#old_files + 1] = path
         count = tonumber(time) == now and math.max(count, tonumber(number)) or count
      elseif name:find("tfevents", 1, true) then
         is_shared = true
      end
   end
   return ("%s/events.out.tfevents.%d.grain.%04d"):format(folder:gsub("/$", ""), now, count + 1),
      old_files,
      is_shared
end

---@type grain.LogFormat
local function as_events(folder, columns, started)
   local events, tags = lazy_require("grain.train.tensorboard"), {}
   for _, column in ipairs(columns) do
      tags[#tags + 1] = column ~= "epoch" and column or nil
   end
   local function scalars(row, time)
      return events.scalars(time, row.epoch, tags, row)
   end
   local file, old_files, is_shared = scan_folder(folder)
   return file, events.opening(started, not is_shared), scalars, old_files
end

--- Rewrites the log with the finished rows, and returns the function that appends a row. A resumed run thus
--- logs each epoch once, even if the log was ahead of the checkpoint, or was lost.
---@param path string a CSV file, by its extension; or else a folder for TensorBoard
---@param columns string[]
---@param done? table<string, number>[]
---@return fun(row: table<string, number>)
return function(path, columns, done)
   local is_csv, time = CSV_EXTENSIONS[paths.extension(path)], os.time()
   for _, row in ipairs(done or {}) do
      time = time - row.seconds
   end
   local file, opening, encode, old_files = (is_csv and as_csv or as_events)(path, columns, time)
   local function bytes_of(row)
      time = time + row.seconds
      return encode(row, time)
   end
   local parts = { opening }
   for i, row in ipairs(done or {}) do
      parts[i + 1] = bytes_of(row)
   end
   bytes.write(WHO, file, table.concat(parts), true)
   for _, old in ipairs(old_files) do
      local _, problem = os.remove(old)
      if problem and paths.exists(old) then
         errors.raise("%s: %s", WHO, problem)
      end
   end
   return function(row)
      append(file, bytes_of(row))
   end
end
