-- The files of torch.save, for reading.
--
-- A pickle describes the value, in which each tensor is a view of a storage that lies outside the pickle.
-- Since PyTorch 1.6 the file is a zip archive, with a member for the pickle and one for each storage. Before,
-- it was five pickles in a row, and then each storage's length and elements.

local StoredTensor = require "grain.files.stored_tensor"
local Unpickler = require "grain.files.unpickler"
local check = require "grain.core.check"
local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local layouts = require "grain.files.layouts"
local listing = require "grain.files.listing"
local plain_data = require "grain.files.plain_data"
local stored_tensors = require "grain.ffi.stored_tensors"
local torch_globals = require "grain.files.torch_globals"

jit.off(true, true) -- a trace would keep this module's closures alive, and the tensors that they hold

local pytorch = {
   name = "PyTorch",
   extensions = { ".pt", ".pth", ".pkl" },
   layout = "torch",
   read_options = { name = check.string() },
}

--- The first two pickles of the older format. The first is rounded here, as it is when read.
local MAGIC_NUMBER, LEGACY_VERSION = "119547037146038801333356", 1001

---@param head string
---@return boolean
local function is_tar(head)
   return head:sub(258, 262) == "ustar" and head:find("sys_info%z") ~= nil
end

--- A pickle starts with its protocol and one of a few opcodes. In an archive, PyTorch pads each member's
--- header with a field "FB".
---@param head string
---@return boolean
function pytorch.recognises(head)
   if head:sub(1, 4) == "PK\3\4" and #head > 30 then
      local name_end = 30 + head:byte(27) + 256 * head:byte(28)
      return head:find("/data.pkl", 31, true) ~= nil or head:sub(name_end + 1, name_end + 2) == "FB"
   end
   return head:find("^\128[\2-\5][\138\149c}%](]") ~= nil or is_tar(head)
end

-- Locating the tensors -------------------------------------------------------------------------

--- A machine for the pickles in a range, and the storages that they come to name, by key.
---@param file grain.StampedFile
---@param range grain.ByteRange
---@param big_endian? boolean
---@return grain.Unpickler, table<string, grain.TorchTensor>
local function unpickler(file, range, big_endian)
   local storages = {}
   local function head(bytes)
      local is_whole = bytes == range.size -- and so can be verified
      return stored_tensors.read_bytes(
         file,
         is_whole and range or check.merge(range, { size = bytes, crc = 0 })
      )
   end
   -- The id is ("storage", class, key, device, length), and in the older format also where a view lies in it.
   local function persistent(m, id)
      local element = torch_globals.storages[m:length(id) and id[2]]
      if not (element and id[1] == "storage" and type(id[3]) == "string" and check.whole().test(id[5])) then
         m:damaged("it refers to something that is not a storage")
      elseif id[6] ~= nil then
         errors.raise(
            "%s: it has a view of a storage, as PyTorch 0.3 wrote; save it again with a later one",
            m.who
         )
      end
      storages[id[3]] = storages[id[3]]
         or StoredTensor.new({
            file = file,
            range = { offset = 0, size = id[5] * element.bytes }, -- the offset is learnt later
            big_endian = big_endian,
            element = element,
            type = element.name,
            dtype = element.dtype,
            shape = { id[5] },
            is_storage = true,
         })
      -- Storages with no elements may share a key, whatever their types.
      if storages[id[3]].element ~= element and id[5] > 0 then
         m:damaged("the storage %s has two types", errors.describe(id[3]))
      end
      return storages[id[3]].element == element and storages[id[3]]
         or StoredTensor.new(check.merge(storages[id[3]], { element = element }))
   end
   local globals = torch_globals.allowed
   return Unpickler.new({
      who = file.who,
      size = range.size,
      head = head,
      globals = globals,
      persistent = persistent,
   }),
      storages
end

---@param file grain.StampedFile
---@return any
local function locate_in_archive(file)
   local members, folder = stored_tensors.zip_members(file), nil
   for _, name in ipairs(check.names(members)) do
      folder = folder or name:match("^([^/]*/)data%.pkl$")
   end
   if not folder then
      errors.raise("%s: the archive has no data.pkl, so it is damaged or is not from torch.save", file.who)
   elseif members[folder .. "constants.pkl"] then
      errors.raise("%s: it is a TorchScript program; have Python save its state_dict() instead", file.who)
   end
   local order = members[folder .. "byteorder"]
   local big_endian = order and order.size == 3 and stored_tensors.read_bytes(file, order) == "big"
   local machine, storages = unpickler(file, members[folder .. "data.pkl"], big_endian)
   local root = machine:load()
   machine:advance(machine.size - machine.used) -- which verifies the checksum
   for key, storage in entries(storages) do
      local member, range = members[folder .. "data/" .. key], storage.range
      if not member or member.size ~= range.size then
         local message = "%s: it is damaged: the storage %s needs %.0f bytes, but the archive holds %.0f"
         errors.raise(message, file.who, errors.describe(key), range.size, member and member.size or 0)
      end
      range.offset, range.deflated_size, range.crc = member.offset, member.deflated_size, member.crc
   end
   return root
end

---@param file grain.StampedFile
---@return any
local function locate_in_legacy_file(file)
   local machine, storages = unpickler(file, { offset = 0, size = file.size })
   if machine:load() ~= MAGIC_NUMBER or machine:load() ~= LEGACY_VERSION then
      errors.raise("%s: it is a Python pickle, but not one that torch.save wrote", file.who)
   end
   machine:load() -- about the machine that wrote it. The elements are little-endian on all.
   local root, keys = machine:load(), machine:load()
   local count, position = machine:length(keys), machine.used
   for i = 1, count do
      local storage = storages[keys[i]] or machine:damaged("it lists a storage that it does not use")
      storages[keys[i]], storage.range.offset = nil, position + 8
      if position + 8 + storage.range.size > file.size then
         errors.raise("%s: it is cut short: it ends after %.0f bytes", file.who, file.size)
      end
      local length = stored_tensors.read_length(file, position)
      if length ~= storage.shape[1] then
         errors.raise(
            "%s: it is damaged: a storage of %.0f elements declares %.0f",
            file.who,
            storage.shape[1],
            length
         )
      end
      position = position + 8 + storage.range.size
   end
   for key in entries(storages) do
      errors.raise("%s: it is damaged: it lacks the storage %s", file.who, errors.describe(key))
   end
   return root
end

--- The file's value, with a `grain.StoredTensor` for each tensor.
---@param who string
---@param path string
---@return any
function pytorch.locate(who, path)
   local file = stored_tensors.stamp(who, path)
   local head = stored_tensors.read_bytes(file, { offset = 0, size = math.min(file.size, 4096) })
   if is_tar(head) then
      errors.raise("%s: it is a tar archive, as PyTorch 0.1 wrote; save it again with a later PyTorch", who)
   end
   return (head:sub(1, 2) == "PK" and locate_in_archive or locate_in_legacy_file)(file)
end

-- Reading --------------------------------------------------------------------------------------

--- Replaces each stored tensor in `root`. Those that share a storage in the file share memory.
---@param root any
---@return any
local function read_all(root)
   local box, vectors, views = { root }, {}, {}
   local function view_of(stored)
      local range, element = stored.range, stored.element
      vectors[range] = vectors[range] or {}
      if not vectors[range][element] then
         local whole = check.merge(stored, { shape = { math.floor(range.size / element.bytes) } })
         whole.strides = nil
         vectors[range][element] = StoredTensor.new(whole):read()
      end
      local x = stored_tensors.view(vectors[range][element], stored)
      layouts.mark(x, pytorch.layout)
      return x
   end
   for _, holder in ipairs(plain_data.tables_in(box)) do
      for key, item in entries(holder) do
         if StoredTensor.is(item) then
            views[item] = views[item] or view_of(item)
            holder[key] = views[item]
         end
      end
   end
   return box[1]
end

---@param path string
---@param options? { name?: string } to read one entry of the outermost dict alone
---@return any
function pytorch.read(path, options)
   local who, name = "load: " .. path, options and options.name
   local root = pytorch.locate(who, path)
   if name and not (check.is_plain(root) and root[name] ~= nil) then
      check.unknown(who, "name", name, check.is_plain(root) and root or {})
   end
   if name then
      root = root[name]
   end
   return read_all(root)
end

--- Lists the tensors, and the other values by type.
---@param path string
---@return grain.ListedItem[]
function pytorch.list(path)
   local items = {}
   listing.search(pytorch.locate("inspect: " .. path, path), function(value, name)
      if StoredTensor.is(value) then
         items[#items + 1] = { name = name, shape = value.shape, dtype = value.dtype }
      elseif type(value) ~= "table" then
         items[#items + 1] = { name = name, dtype = type(value) }
      end
   end)
   return items
end

return pytorch
