-- Reporting training on standard error: a live bar on a terminal, and plain lines anywhere else.

local native = require "grain.ffi.native"
local printing = require "grain.core.printing"
local terminal = require "grain.core.terminal"

local SECONDS_BETWEEN_BARS, SECONDS_BETWEEN_LINES, BAR_WIDTH = 0.1, 30, 20
local ERASE_LINE = terminal.ERASE_LINE

---@class grain.Progress
---@field on boolean
---@field label string
---@field steps? integer
---@field width? integer of the terminal
---@field started number
---@field shown number
---@field bar? string as last drawn
---@field visible? boolean whether the bar is on the screen
local Progress = {}
Progress.__index = Progress

---@param seconds number
---@return string
local function duration(seconds)
   if seconds < 60 then
      return ("%.1fs"):format(seconds)
   elseif seconds < 3600 then
      return ("%dm%02ds"):format(seconds / 60, seconds % 60)
   end
   return ("%dh%02dm"):format(seconds / 3600, seconds % 3600 / 60)
end

---@param on boolean false gives one that prints nothing
---@return grain.Progress
function Progress.new(on)
   return setmetatable({ on = on }, Progress)
end

---@param label string
---@param steps? integer how many there will be, if that is known
---@param started? number when it began, if not now
function Progress:start(label, steps, started)
   self.width = terminal.live_width()
   self.label, self.steps, self.shown, self.bar = label, steps, native.seconds(), nil
   self.started = started or self.shown
end

---@param step integer
---@param samples integer so far
---@param loss number
---@param elapsed number
---@return string
function Progress:line(step, samples, loss, elapsed)
   local done = self.steps and math.min(step / self.steps, 1)
   local parts = {
      self.label,
      done and step .. "/" .. self.steps or "step " .. step,
      ("loss %.4f"):format(loss),
      ("%.0f samples/s"):format(samples / elapsed),
   }
   parts[#parts + 1] = done and duration(elapsed / done - elapsed) .. " left"
   local room = done and self.width and math.min(BAR_WIDTH, self.width - #table.concat(parts, "  ") - 5)
   if done and room and room >= 5 then
      table.insert(parts, 2, terminal.bar(done, room))
   end
   return table.concat(parts, "  ")
end

--- Prints progress if it is due, and redraws a bar that was cleared.
---@param step integer
---@param samples integer so far
---@param loss number
function Progress:update(step, samples, loss)
   local now = native.seconds()
   local due = self.on and now - self.shown >= (self.width and SECONDS_BETWEEN_BARS or SECONDS_BETWEEN_LINES)
   if due then
      local line = self:line(step, samples, loss, now - self.started)
      self.shown, self.bar = now, self.width and line:sub(1, self.width - 1)
      if not self.bar then
         self:say(line)
      end
   end
   if self.bar and (due or not self.visible) then
      io.stderr:write(ERASE_LINE .. self.bar)
      self.visible = true
   end
end

--- Takes the bar away, so that whatever is printed next starts on a clean line.
function Progress:clear()
   if self.visible then
      io.stderr:write(ERASE_LINE)
      self.visible = false
   end
end

---@param line string
function Progress:say(line)
   if self.on then
      self:clear()
      printing.note("%s", line)
   end
end

---@param row table<string, number>
---@param columns string[]
function Progress:finish(row, columns)
   local parts = { self.label }
   for _, column in ipairs(columns) do
      parts[#parts + 1] = ("%s %.4f"):format(column, row[column])
   end
   self:say(table.concat(parts, "  ") .. "  " .. duration(row.seconds))
end

return Progress
