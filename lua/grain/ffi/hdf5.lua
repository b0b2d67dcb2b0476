-- The groups, datasets and attributes of an open HDF5 file, as Lua objects.

local C = require "grain.ffi.library"
local c_string = require "grain.ffi.c_string"
local errors = require "grain.core.errors"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state = handles.state

---@type any
local reply = ffi.new("grb_h5_reply")

--- A file is its root group. Closing that closes the rest, and none of them may then be used.
---@class grain.H5Object
---@field kind "group"|"numbers"|"text"|"unsupported"
---@field shape integer[]
---@field dtype string
---@field address number
---@field is_ours boolean whether the file has grain's format version
---@field checksummed boolean
---@field is_member? boolean whether its name starts with a dot, as those in a chain do
---@field tag string
---@field problem? string why it is unsupported
---@field who string what begins a message about the file
---@field path string within the file, with no slash before it
---@field root grain.H5Object
---@field image? string the bytes of a file in memory, which C reads in place
---@field pointer any
local Object = {}
Object.__index = Object

--- Fills an object from the description in C's latest reply.
---@param object table
---@return grain.H5Object
local function described(object)
   object.kind, object.dtype = ffi.string(reply.kind), ffi.string(reply.dtype)
   object.address, object.is_ours, object.checksummed = reply.address, reply.is_ours, reply.checksummed
   object.tag, object.shape = ffi.string(reply.tag), {}
   object.problem = object.kind == "unsupported" and ffi.string(reply.problem) or nil
   for axis = 1, reply.rank do
      object.shape[axis] = reply.shape[axis - 1]
   end
   return setmetatable(object, Object)
end

---@param who string
---@param status integer
---@return grain.H5Object
local function new_root(who, status)
   handles.check(status, who)
   local root = described({ who = who, path = "", pointer = ffi.gc(reply.object, C.grb_h5_close) })
   root.root = root
   return root
end

---@return string[]
local function replied_texts()
   local texts, first = {}, 0
   for i = 1, reply.count do
      texts[i], first = ffi.string(reply.bytes + first, reply.ends[i - 1] - first), reply.ends[i - 1]
   end
   return texts
end

---@param who string
---@param bytes number
local function check_string_size(who, bytes)
   if bytes > 2 ^ 31 - 256 then
      errors.raise("%s: it is larger than the 2 GB that a string can hold; use grain.save", who)
   end
end

local hdf5 = {}

---@param who string
---@param source string|{ bytes: string } a path, or the content of a file
---@return grain.H5Object
function hdf5.open(who, source)
   local image = type(source) == "table" and source.bytes or nil
   local root = new_root(who, C.grb_h5_open_file(not image and source or nil, image, #(image or ""), reply))
   root.image = image
   return root
end

---@param who string
---@param path string? without one, the file is made in memory
---@param least_bytes number? a size that it will have at least
---@return grain.H5Object
function hdf5.create(who, path, least_bytes)
   if not path then
      check_string_size(who, least_bytes or 0)
   end
   return (new_root(who, C.grb_h5_create_file(path, least_bytes or 0, reply)))
end

---@param root grain.H5Object
---@param ... any what pcall returned
---@return any ...
local function close_after(root, ...)
   root:close()
   return errors.propagate(...)
end

--- Calls `fn(root, ...)`, and then closes the file whatever happened.
---@param fn function
---@param ... any
---@return any ...
function Object:use(fn, ...)
   return close_after(self, pcall(fn, self, ...))
end

function Object:close()
   local pointer = self.pointer
   self.pointer = nil
   if pointer then
      C.grb_h5_close(self.root == self and ffi.gc(pointer, nil) or pointer)
   end
end

--- The prefix of error messages about this object.
---@return string
function Object:place()
   local path = #self.path > 200 and self.path:sub(1, 200) .. "..." or self.path
   return path == "" and self.who or self.who .. ": " .. path
end

---@param status integer
function Object:check(status)
   if handles.fence(status) < 0 then
      handles.check(status, self:place())
   end
end

---@param name string
---@param status integer of the call that opened or added it
---@return grain.H5Object
function Object:child(name, status)
   local child =
      { who = self.who, root = self.root, path = self.path == "" and name or self.path .. "/" .. name }
   setmetatable(child, Object):check(status)
   child.pointer, child.is_member = reply.object, name:sub(1, 1) == "."
   return described(child)
end

--- The names of its members, or of its attributes, sorted.
---@param of_attributes? boolean
---@return string[]
function Object:names(of_attributes)
   self:check(C.grb_h5_names(self.pointer, of_attributes == true, reply))
   local names = replied_texts()
   table.sort(names)
   return names
end

---@param name string
---@param how? "attribute"|"rows"
---@return grain.H5Object
function Object:open(name, how)
   c_string(self.who .. ": the name", name)
   return (self:child(name, C.grb_h5_open(self.pointer, name, how == "attribute", how == "rows", reply)))
end

--- Whether a read succeeded. One that found the object unsupported sets `problem`; any other raises.
---@param status integer
---@return boolean
function Object:was_read(status)
   if status < 0 then
      handles.fence(C.grb_h5_describe(self.pointer, reply))
      if described(self).problem then
         handles.take_error()
         return false
      end
   end
   self:check(status)
   return true
end

---@param region? integer[] a start from 0, a count and a step for each axis
---@return grain.Tensor?
function Object:read(region)
   handles.safe_point()
   local status = C.grb_h5_read(state, self.pointer, region and ffi.new("double[?]", #region + 1, region))
   return self:was_read(status) and handles.result(0) or nil
end

---@return string[]?
function Object:read_texts()
   return self:was_read(C.grb_h5_read_texts(self.pointer, reply)) and replied_texts() or nil
end

--- Positions along the first axis, from 1. Unless `now`, it only starts to fetch them from the disk.
---@param rows integer[]
---@param now boolean
---@return grain.Tensor?
function Object:read_rows(rows, now)
   local positions = ffi.new("double[?]", #rows + 1, rows)
   handles.safe_point()
   self:check(C.grb_h5_read_rows(state, self.pointer, positions, #rows, now))
   return now and handles.result(0) or nil
end

function Object:verify()
   self:check(C.grb_h5_verify(self.pointer))
end

---@param x grain.Tensor
function Object:read_into(x)
   self:check(C.grb_h5_read_into(state, self.pointer, handles.id(x)))
end

---@param name string
---@return grain.H5Object
function Object:add_group(name)
   return (self:child(name, C.grb_h5_add_group(self.pointer, name, reply)))
end

---@param name string
---@param x grain.Tensor
---@return grain.H5Object
function Object:add_tensor(name, x)
   return (self:child(name, C.grb_h5_add_tensor(state, self.pointer, name, handles.id(x), reply)))
end

---@param name string
---@param bytes string
---@return grain.H5Object
function Object:add_bytes(name, bytes)
   return (self:child(name, C.grb_h5_add_texts(self.pointer, name, bytes, #bytes, 0, reply)))
end

--- One string as a scalar, or a list of them.
---@param name string
---@param texts any
---@param width integer at least 1, and that of the longest
---@return grain.H5Object
function Object:add_texts(name, texts, width)
   local padded, is_list = {}, type(texts) == "table"
   for i, text in ipairs(is_list and texts or { texts }) do
      padded[i] = text .. ("\0"):rep(width - #text)
   end
   local bytes, count = table.concat(padded), is_list and #texts or -1
   return (self:child(name, C.grb_h5_add_texts(self.pointer, name, bytes, count, width, reply)))
end

--- Gives a second name to the object at `path`.
---@param name string
---@param path string
function Object:add_link(name, path)
   self:check(C.grb_h5_add_link(self.pointer, name, "/" .. path))
end

---@param tag string
---@return grain.H5Object self
function Object:set_tag(tag)
   self:check(C.grb_h5_set_tag(self.pointer, tag))
   return self
end

--- Completes a new file. Returns its content, if it was made in memory.
---@return string?
function Object:commit()
   self:check(C.grb_h5_commit(self.pointer, reply))
   check_string_size(self.who, reply.count > 0 and reply.ends[0] or 0)
   return replied_texts()[1]
end

return hdf5
