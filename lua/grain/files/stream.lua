-- A data set that stays in an HDF5 file, and is read a batch at a time.

local check = require "grain.core.check"
local errors = require "grain.core.errors"
local library = require "grain.ffi.hdf5"
local read = require "grain.files.hdf5.read"
local tables = require "grain.tensor.tables"

local NAMES = check.list("the name of a dataset, or a list of them", check.string().test, 1, true)()

---@class grain.Stream
local Stream = { __name = "stream" }
Stream.__index = Stream

--- The open datasets of each stream, out of reach of a caller who might use them after `close`.
---@type table<grain.Stream, grain.H5Object[]>
local datasets_of = setmetatable({}, { __mode = "k" })

---@param who string
---@param stream any
---@return grain.H5Object[]
local function opened(who, stream)
   local closed = getmetatable(stream) == Stream
   return datasets_of[stream]
      or errors.raise(
         "%s: %s",
         who,
         closed and "the stream is closed" or "call it as stream:" .. who .. "(...)"
      )
end

---@param who string
---@param stream grain.Stream
---@param positions any
---@param now boolean
---@return grain.Tensor[]
local function read_rows(who, stream, positions, now)
   local datasets, fields = opened(who, stream), {}
   local size, rows = datasets[1].shape[1], {}
   for i = 1, #check.argument(who, "positions", positions, check.table()) do
      rows[i] = check.position(who, positions[i], size) -- the FFI would begin with a key 0
   end
   for i, dataset in ipairs(datasets) do
      fields[i] = dataset:read_rows(rows, now)
   end
   return fields
end

--- The number of samples.
---@return integer
function Stream:size()
   return opened("size", self)[1].shape[1]
end

--- Returns the sample at a position, counting from 1, as one tensor from each dataset.
---@param position integer
---@return grain.Tensor ...
function Stream:get(position)
   local fields = read_rows("get", self, { check.argument("get", "position", position, check.count()) }, true)
   for i, field in ipairs(fields) do
      fields[i] = field[1]
   end
   return check.results("get", fields, #fields)
end

--- Returns the samples at a list of positions, as one stacked tensor from each dataset.
---@param positions integer[]
---@return grain.Tensor ...
function Stream:batch(positions)
   local fields = read_rows("batch", self, positions, true)
   return check.results("batch", fields, #fields)
end

--- Starts to prefetch these samples from the disk. A loader calls this.
---@param positions integer[]
function Stream:ahead(positions)
   read_rows("ahead", self, positions, false)
end

--- Closes the file, which otherwise stays open until the stream is collected.
function Stream:close()
   if datasets_of[self] or getmetatable(self) ~= Stream then
      opened("close", self)[1].root:close()
      datasets_of[self] = nil
   end
end

---@param root grain.H5Object
---@param names string[]
---@return grain.H5Object[]
local function open_datasets(root, names)
   local datasets = {}
   for i, name in ipairs(names) do
      local dataset = read.find(root, name, "rows")
      datasets[i] = dataset
      if dataset.kind ~= "numbers" or not dataset.shape[1] then
         errors.raise("%s: it is not a dataset of numbers with a first axis", dataset:place())
      elseif dataset.shape[1] ~= datasets[1].shape[1] then
         errors.raise(
            "%s: the datasets need a first axis of one size, but %s has shape %s and %s has %s",
            root.who,
            name,
            tables.shape_text(dataset.shape),
            names[1],
            tables.shape_text(datasets[1].shape)
         )
      end
   end
   return datasets
end

--- A data set for `data.loader` whose samples are the rows of datasets in an HDF5 file of any size.
--- Each name, such as "train/images", gives one field of a sample.
---@param path string
---@param names string|string[]
---@return grain.Stream
local function stream(path, names)
   check.argument("stream", "path", path, check.path())
   check.argument("stream", "names", names, NAMES)
   local root, made = library.open("stream: " .. path, path), setmetatable({}, Stream)
   local ok, datasets = pcall(open_datasets, root, type(names) == "string" and { names } or names)
   if not ok then
      root:close()
   end
   datasets_of[made] = errors.propagate(ok, datasets)
   return made
end

return { stream = stream }
