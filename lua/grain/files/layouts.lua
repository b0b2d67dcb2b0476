-- Tracking whether a tensor has grain's layout or PyTorch's, as it passes through tables and files.
--
-- Only a chain can convert between the two, since a layer's class decides what changes. So a tensor loaded
-- into a plain table keeps its values and remembers its layout. The next file records that layout, and the
-- chain that finally loads the tensor converts it.

local entries = require "grain.core.entries"
local errors = require "grain.core.errors"
local handles = require "grain.ffi.handles"
local origins = require "grain.ffi.origins"
local transposed = require "grain.chain.transposed"

local layouts = {}

local OTHER = { grain = "torch", torch = "grain" }

--- Tensors that a file's metadata lists as aliases of others. A chain may leave them unused.
---@type table<grain.Tensor, true>
layouts.aliases = setmetatable({}, { __mode = "k" })

--- Raises unless a file's record is a layout.
---@param who string
---@param record string?
---@return grain.Layout?
function layouts.checked(who, record)
   if record and not OTHER[record] and record ~= "unknown" then
      errors.raise("%s: it records the layout %s, which grain does not know", who, errors.describe(record))
   end
   return record
end

--- The layout that a file gave a value, if any.
---@param value any a tensor, or a `grain.Unread`
---@return grain.Layout?
function layouts.of(value)
   if handles.is_tensor(value) then
      return (origins.of(value))
   end
   return value.layout
end

layouts.mark = origins.set

--- The origin of a tensor. A transposed tie has that of the parameter behind it.
---@param x grain.Tensor
---@return grain.Layout?, string?
local function origin_of(x)
   return origins.of(transposed.source(x) or x)
end

---@class grain.LayoutOptions
---@field layout? "grain"|"torch" the user's
---@field default_layout "grain"|"torch" the format's

--- Whether a table has tensors in another layout than `default`, whether the script transposed one of those,
--- and whether it left a matrix among them untransposed.
---@param holder table
---@param default "grain"|"torch"
---@return boolean is_mixed, boolean is_converted, boolean has_untouched
local function scan_origins(holder, default)
   local is_mixed, is_converted, has_untouched = false, false, false
   for _, x in entries(holder) do
      if handles.is_tensor(x) then
         local layout, change = origin_of(x)
         is_mixed = is_mixed or (layout or default) ~= default
         is_converted = is_converted or (layout == OTHER[default] and change == "transposed")
         has_untouched = has_untouched or (layout == OTHER[default] and not change and x.ndim == 2)
      end
   end
   return is_mixed, is_converted, has_untouched
end

--- Adds to `records` the layout that the file will record for each tensor in a table.
---
--- A script that has transposed every matrix towards the format's layout has converted the table itself. If
--- it left one alone, that may be an embedding or an unconverted weight, which only a chain can tell.
--- A tensor that it built in another way has the format's layout, unless its sources or neighbours do not.
---@param who string
---@param holder table
---@param options grain.LayoutOptions
---@param records table<grain.Tensor, grain.Layout>
function layouts.record(who, holder, options, records)
   local stated = options.layout
   local wanted = stated or options.default_layout
   local is_mixed, is_converted, has_untouched = scan_origins(holder, wanted)
   for key, x in entries(holder) do
      if handles.is_tensor(x) then
         local layout, change = origin_of(x)
         if is_converted and has_untouched then
            layout = "unknown"
         elseif is_converted or (change == "transposed" and layout == wanted) then
            layout = nil
         elseif stated and layout == OTHER[stated] and not change and x.ndim >= 2 then
            local message = '%s: %s has the layout "%s", and only a chain can convert it to "%s": '
               .. "load it into its chain, and save that"
            errors.raise(message, who, tostring(key), layout, stated)
         elseif (change and layout ~= wanted) or (is_mixed and not layout) then
            layout = "unknown"
         end
         records[x] = stated or layout
      end
   end
end

return layouts
