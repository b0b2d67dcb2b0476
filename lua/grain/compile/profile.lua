-- `grain.profile`: where a function's time goes, as a table and as a Chrome trace.

local bytes = require "grain.ffi.bytes"
local check = require "grain.core.check"
local errors = require "grain.core.errors"
local no_yield = require "grain.core.no_yield"
local paths = require "grain.core.paths"
local profiles = require "grain.ffi.profiles"

local OPTIONS = {
   trace = check.rule("a path, or false", function(value)
      return value == false or check.path().test(value)
   end)("grain-trace.json"),
   by_shape = check.boolean(false),
   print = check.boolean(true),
}

---@class grain.ProfileRow
---@field op string
---@field shapes? string
---@field calls integer
---@field seconds number
---@field flops number floating-point operations, for the ops that count them
---@field bytes number

--- One row for each op, or for each op and shape, the slowest first.
---@param events grain.Event[]
---@param by_shape boolean
---@return grain.ProfileRow[]
local function tally(events, by_shape)
   local rows, row_of = {}, {}
   for _, event in ipairs(events) do
      local shapes = by_shape and event.shapes or nil
      local key = event.name .. " " .. (shapes or "")
      local row = row_of[key]
      if not row then
         row = { op = event.name, shapes = shapes, calls = 0, seconds = 0, flops = 0, bytes = 0 }
         rows[#rows + 1], row_of[key] = row, row
      end
      row.calls, row.seconds = row.calls + 1, row.seconds + event.seconds
      row.flops, row.bytes = row.flops + event.arithmetic, row.bytes + event.bytes
   end
   table.sort(rows, function(a, b)
      return a.seconds > b.seconds
   end)
   return rows
end

---@param rows grain.ProfileRow[]
---@param total number seconds
---@return string
local function format(rows, total)
   local labels, width, outside = {}, #"between kernels", total
   for i, row in ipairs(rows) do
      labels[i] = row.shapes and row.op .. "  " .. row.shapes or row.op
      width, outside = math.max(width, #labels[i]), outside - row.seconds
   end
   local lines = {}
   local function add(label, ...)
      local cells = ("%10s %6s %8s %8s %10s %7s"):format(...)
      lines[#lines + 1] = (label .. (" "):rep(width - #label) .. cells):gsub(" +$", "")
   end
   local function time(seconds)
      return ("%.3f"):format(1000 * seconds), ("%.1f%%"):format(100 * seconds / total)
   end
   local function rate(count, seconds)
      return count > 0 and seconds > 0 and ("%.1f"):format(count / seconds / 1e9) or ""
   end
   add("op", "ms", "share", "calls", "GFLOP/s", "MB", "GB/s")
   for i, row in ipairs(rows) do
      local ms, share = time(row.seconds)
      local megabytes = ("%.2f"):format(row.bytes / 1e6)
      add(
         labels[i],
         ms,
         share,
         row.calls,
         rate(row.flops, row.seconds),
         megabytes,
         rate(row.bytes, row.seconds)
      )
   end
   for _, closing in ipairs({ { "between kernels", outside }, { "total", total } }) do
      local ms, share = time(closing[2])
      add(closing[1], ms, share, "", "", "", "")
   end
   return table.concat(lines, "\n")
end

local EVENT = '{"name":"%s","ph":"X","pid":1,"tid":1,"ts":%.3f,"dur":%.3f,'
   .. '"args":{"shapes":"%s","flops":%.0f,"bytes":%.0f}}'

local OPENING = '{"traceEvents":[\n'

---@param file file*
---@return boolean
local function is_trace(file)
   return file:read(#OPENING) == OPENING
end

--- Writes a Chrome trace. Names and shapes need no JSON escaping.
---@param events grain.Event[]
---@param path string
local function write_trace(events, path)
   local lines = {}
   for i, e in ipairs(events) do
      lines[i] = EVENT:format(e.name, 1e6 * e.start, 1e6 * e.seconds, e.shapes, e.arithmetic, e.bytes)
   end
   local trace = OPENING .. table.concat(lines, ",\n") .. "\n]}\n"
   bytes.write("profile: cannot write the trace", path, trace)
end

--- Calls `fn`, prints the time, calls, GFLOP/s and bytes of each op, and writes a Chrome trace.
--- Returns the rows, the slowest first.
---@param fn function
---@param options? { trace?: string|false, by_shape?: boolean, print?: boolean }
---@return grain.ProfileRow[]
local function profile(fn, options)
   check.argument("profile", "fn", fn, check.callable())
   local given = check.options("profile", options, OPTIONS)
   if given.trace and not paths.may_replace(given.trace, is_trace) then
      errors.raise(
         "profile: %s is not a trace of grain's, and would be lost; set 'trace' to another path",
         given.trace
      )
   elseif not profiles.begin() then
      errors.raise("profile: another profile is running")
   end
   local ok, problem = pcall(no_yield, "profile", fn)
   local events, seconds, truncated = profiles.finish()
   errors.propagate(ok, problem)
   local rows = tally(events, given.by_shape)
   if given.print then
      print(format(rows, seconds))
      if truncated then
         print(("Only the first %d kernels were timed."):format(#events))
      end
   end
   if given.trace then
      write_trace(events, given.trace)
      if given.print then
         print(("The trace is in %s, for ui.perfetto.dev or chrome://tracing."):format(given.trace))
      end
   end
   return rows
end

return { profile = profile }
