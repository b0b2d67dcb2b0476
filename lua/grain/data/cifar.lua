-- CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), from their binary versions.
--
-- A file is a run of records: one or two labels, then 3 x 32 x 32 bytes.

local check = require "grain.core.check"
local data_sets = require "grain.ffi.data_sets"
local dataset_cache = require "grain.data.dataset_cache"
local errors = require "grain.core.errors"
local ops = require "grain.tensor.ops"
local paths = require "grain.core.paths"

local PUBLISHER = { url = "https://www.cs.toronto.edu/~kriz", cache = "cifar", digest = "sha256" }
local IMAGE_BYTES, MOST_NAME_BYTES = 3 * 32 * 32, 2 ^ 12

local CIFAR10 = check.merge(PUBLISHER, {
   who = "cifar10",
   archive = {
      name = "cifar-10-binary.tar.gz",
      unpacked = "cifar-10-batches-bin",
      checksum = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
   },
   label_bytes = 1,
   test = "test_batch.bin",
   train = {
      "data_batch_1.bin",
      "data_batch_2.bin",
      "data_batch_3.bin",
      "data_batch_4.bin",
      "data_batch_5.bin",
   },
})

local CIFAR100 = check.merge(PUBLISHER, {
   who = "cifar100",
   archive = {
      name = "cifar-100-binary.tar.gz",
      unpacked = "cifar-100-binary",
      checksum = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
   },
   label_bytes = 2,
   test = "test.bin",
   train = { "train.bin" },
})

---@param bytes grain.Tensor
---@return string[]
local function class_names(bytes)
   local names = {}
   local codes = bytes:narrow(1, 1, math.min(bytes:numel(), MOST_NAME_BYTES)):totable()
   for name in string.char(unpack(codes)):gmatch("%S+") do
      names[#names + 1] = name
   end
   return names
end

--- `folder` may be the unpacked folder itself, as well as the one that holds it or the archive.
---@param set table
---@param given grain.PublishedOptions
---@return string
local function locate(set, given)
   if given.folder and paths.exists(given.folder .. "/" .. set.test) then
      return given.folder
   end
   return (dataset_cache.locate(set, set.archive, given))
end

---@param set table
---@param given grain.PublishedOptions
---@param label integer which byte of a record
---@param names_file string
---@return grain.Tensor[] train, grain.Tensor[] test, string[] classes
local function read(set, given, label, names_file)
   local path, names = locate(set, given), { names_file, set.test, unpack(set.train) }
   local files, record = data_sets.read_members(set.who, path, names), set.label_bytes + IMAGE_BYTES
   local classes = class_names(files[1])
   for i = 2, #files do
      if files[i]:numel() == 0 or files[i]:numel() % record ~= 0 then
         errors.raise("%s: %s: %s is not whole records of %d bytes", set.who, path, names[i], record)
      end
      files[i] = files[i]:view(-1, record)
      local highest = files[i][{ {}, label }]:max():item()
      if highest >= #classes then
         errors.raise(
            "%s: %s: %s has label %d, but there are %d classes",
            set.who,
            path,
            names[i],
            highest,
            #classes
         )
      end
   end
   local function split(records)
      local images = records:narrow(2, set.label_bytes + 1, IMAGE_BYTES) / 255
      return { images:view(-1, 3, 32, 32), records[{ {}, label }]:to("int64") }
   end
   return split(ops.cat({ unpack(files, 3) }, 1)), split(files[2]), classes
end

--- Returns CIFAR-10's training set, test set and class names. Each set is { images, labels }: N x 3 x 32 x 32
--- in 0..1, and int64. The files come from `folder`, or else are downloaded once into a cache. `download` and
--- `mirror` control downloading.
---@param options? string|grain.PublishedOptions
---@return grain.Tensor[] train, grain.Tensor[] test, string[] classes
local function cifar10(options)
   return read(CIFAR10, dataset_cache.options("cifar10", options), 1, "batches.meta.txt")
end

--- As `cifar10`, for CIFAR-100. `labels` is "fine", for 100 classes, or "coarse", for 20.
---@param options? string|{ folder?: string, download?: boolean, mirror?: string, labels?: "fine"|"coarse" }
---@return grain.Tensor[] train, grain.Tensor[] test, string[] classes
local function cifar100(options)
   local given =
      dataset_cache.options("cifar100", options, { labels = check.one_of({ "fine", "coarse" }, "fine") })
   return read(CIFAR100, given, given.labels == "fine" and 2 or 1, given.labels .. "_label_names.txt")
end

return { cifar10 = cifar10, cifar100 = cifar100 }
