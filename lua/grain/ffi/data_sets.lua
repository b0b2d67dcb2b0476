-- The runtime's functions for the files and folders that data sets come in.

local C = require "grain.ffi.library"
local ffi = require "ffi"
local handles = require "grain.ffi.handles"

local state, check = handles.state, handles.check

local data_sets = {}

---@param head string the start of a file
---@return boolean
function data_sets.looks_like_idx(head)
   return C.grb_looks_like_idx(head, #head)
end

---@param path string
---@return integer[] shape, string dtype
function data_sets.describe_idx(path)
   check(C.grb_describe_idx(state, path))
   local outline = handles.result(0)
   return outline.shape, outline.dtype
end

---@param who string
---@param path string
---@return grain.Tensor samples time x channels
---@return integer rate
function data_sets.read_audio(who, path)
   ---@type any
   local rate = ffi.new("int[1]")
   handles.safe_point()
   check(C.grb_read_audio(state, path, rate), who .. ": " .. path)
   return handles.result(0), rate[0]
end

--- The bytes of each named file in a tar archive or a folder.
---@param who string
---@param path string
---@param names string[]
---@return grain.Tensor[]
function data_sets.read_members(who, path, names)
   local array = ffi.new("const char *[?]", #names, names)
   handles.safe_point()
   return handles.results(check(C.grb_read_members(state, path, array, #names), who))
end

--- Iterates over the paths in a tree, the root first, and whether each is a folder.
---@param who string
---@param root string
---@param shallow? boolean leaves out what the root's folders hold
---@return fun(): string?, boolean?
function data_sets.walk(who, root, shallow)
   ---@type any
   local path, tree = ffi.new("const char *[1]"), C.grb_open_tree(root)
   check(tree == nil and -1 or 0, who)
   ffi.gc(tree, C.grb_close_tree)
   return function()
      local kind = check(C.grb_next_in_tree(tree, not shallow, path), who)
      return kind > 0 and ffi.string(path[0]) or nil, kind == 2
   end
end

return data_sets
