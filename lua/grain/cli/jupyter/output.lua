-- Sending to the notebook what a cell writes to standard output and standard error.

local display = require "grain.cli.jupyter.display"
local native = require "grain.ffi.native"
local terminal = require "grain.core.terminal"
local utf8 = require "grain.text.utf8"

local ERASE_LINE = terminal.ERASE_LINE

--- Each line is sent at once, until there has been a burst of this many. The rest then go in batches.
local BURST, SECONDS_BETWEEN_BATCHES = 50, 0.1
local BAR_COLUMNS = 110

---@class grain.Output
---@field publish fun(kind: string, content: table)
---@field session string
---@field stream? string the name of the one that `pending` is for
---@field pending string[]
---@field credit number how many messages may be sent now
---@field last_sent number
---@field bar? { id: string, line: string, is_erased: boolean } the progress that is on display
---@field bars integer
---@field originals? table what `capture` replaced
local Output = {}
Output.__index = Output

---@param publish fun(kind: string, content: table)
---@param session string which makes the ids of displays unique
---@return grain.Output
function Output.new(publish, session)
   local self =
      { publish = publish, session = session, pending = {}, bars = 0, last_sent = 0, credit = BURST }
   return setmetatable(self, Output)
end

--- A bar is redrawn in place. It is erased and drawn again at every step, so erasing waits for other output.
---@param line string
function Output:show_progress(line)
   local bar = self.bar
   if bar then
      bar.is_erased = line == ""
   end
   if line == "" or (bar and bar.line == line) then
      return
   elseif not bar then
      self:flush()
      self.bars = self.bars + 1
   end
   self.bar = { id = self.session .. "-" .. self.bars, line = line, is_erased = false }
   self:send_bar(bar and "update_display_data" or "display_data", display.progress(line))
end

---@param kind string
---@param data table
function Output:send_bar(kind, data)
   self.publish(kind, { data = data, metadata = {}, transient = { display_id = self.bar.id } })
end

--- Sends what has been written.
---@param is_last? boolean whether the cell has ended, so that no character can be completed
function Output:flush(is_last)
   if self.bar and (is_last or self.bar.is_erased and self.pending[1]) then
      self:send_bar("update_display_data", { ["text/plain"] = "" })
      self.bar = nil
   end
   local text, unfinished = table.concat(self.pending), ""
   if not is_last then
      text, unfinished = utf8.split_unfinished(text)
   end
   self.pending = { unfinished ~= "" and unfinished or nil }
   if text ~= "" then
      self.credit, self.last_sent = math.max(self.credit - 1, 0), native.seconds()
      self.publish("stream", { name = self.stream, text = utf8.repaired(text) })
   end
end

---@param stream "stdout"|"stderr"
---@param text string
function Output:write(stream, text)
   if text:sub(1, #ERASE_LINE) == ERASE_LINE then
      return self:show_progress(text:sub(#ERASE_LINE + 1))
   elseif stream ~= self.stream then
      self:flush()
   end
   self.stream, self.pending[#self.pending + 1] = stream, text
   if text:find("[\r\n]") then
      local waited = native.seconds() - self.last_sent
      local credit = math.min(self.credit + waited / SECONDS_BETWEEN_BATCHES, BURST)
      if credit >= 1 then
         self.credit = credit
         self:flush()
      end
   end
end

--- Shows a value below what has been written so far.
---@param value any
function Output:display(value)
   local data = display.bundle(value, true)
   self:flush()
   self.publish("display_data", { data = data, metadata = {}, transient = {} })
end

--- Replaces Lua's functions that write, and defines `display`.
function Output:capture()
   local methods, streams =
      getmetatable(io.stdout).__index, { [io.stdout] = "stdout", [io.stderr] = "stderr" }
   local write, flush = methods.write, methods.flush
   self.originals = { write = write, flush = flush }
   function methods.write(file, ...)
      if not streams[file] then
         return write(file, ...)
      end
      for i = 1, select("#", ...) do
         local kind = type((select(i, ...)))
         if kind ~= "string" and kind ~= "number" then
            error(("bad argument #%d to 'write' (string expected, got %s)"):format(i, kind), 2)
         end
      end
      self:write(streams[file], table.concat({ ... }))
      return write(file)
   end
   function methods.flush(file)
      if not streams[file] then
         return flush(file)
      end
      self:flush()
      return true
   end
   rawset(io, "write", function(...)
      return io.output():write(...)
   end)
   rawset(io, "flush", function()
      return io.output():flush()
   end)
   function _G.print(...)
      if select("#", ...) == 1 and display.replaces_text((...)) then
         return self:display((...))
      end
      local texts = {}
      for i = 1, select("#", ...) do
         texts[i] = tostring((select(i, ...)))
      end
      self:write("stdout", table.concat(texts, "\t") .. "\n")
   end
   function _G.display(...)
      for i = 1, select("#", ...) do
         self:display((select(i, ...)))
      end
   end
   rawset(terminal, "live_width", function()
      return BAR_COLUMNS
   end)
end

--- Writes to the process's own standard error.
---@param text string
function Output:log(text)
   self.originals.write(io.stderr, "grain: ", text, "\n")
end

--- Lets the process write to its own streams again.
function Output:release()
   local methods = getmetatable(io.stdout).__index
   methods.write, methods.flush = self.originals.write, self.originals.flush
end

return Output
