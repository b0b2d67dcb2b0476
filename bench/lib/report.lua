-- The benchmarks' output, which is Markdown.

local report = {}

---@param ... string
function report.row(...)
   print("| " .. table.concat({ ... }, " | ") .. " |")
   io.stdout:flush()
end

--- Starts a table whose first column is text, and whose others are figures.
---@param titles string separated by " | "
function report.header(titles)
   report.row(titles)
   print("|---" .. ("|--:"):rep(select(2, titles:gsub("|", ""))) .. "|")
end

--- A line of the processor's description, such as "model name".
---@param field string
---@return string
function report.processor(field)
   for line in io.lines("/proc/cpuinfo") do
      local value = line:match("^" .. field .. "%s*: (.*)")
      if value then
         return value
      end
   end
   return "unknown"
end

--- A number to three figures, or a whole one if it has more.
---@param value number
---@return string
function report.figure(value)
   return (value >= 99.95 and "%.0f" or "%#.3g"):format(value)
end

---@param seconds number
---@return string
function report.milliseconds(seconds)
   return report.figure(1000 * seconds)
end

---@param ratio number
---@return string
function report.times(ratio)
   return ("%.2f×"):format(ratio)
end

---@param share number
---@return string
function report.percent(share)
   return ("%.0f%%"):format(100 * share)
end

--- Whether a name holds one of the command's arguments, or there are none.
---@param name string
---@return boolean
function report.wanted(name)
   for _, text in ipairs(arg) do
      if name:find(text, 1, true) then
         return true
      end
   end
   return #arg == 0
end

--- A clause that gives the lowest of a table's ratios, and their geometric mean.
---@param results { name: string, ratio: number }[]
---@return string
function report.summary(results)
   local least, logs = assert(results[1], "no case has that name"), 0
   for _, result in ipairs(results) do
      least = result.ratio < least.ratio and result or least
      logs = logs + math.log(result.ratio)
   end
   local clause = "the geometric mean is %s, and the lowest is %s (%s)"
   return clause:format(report.times(math.exp(logs / #results)), report.times(least.ratio), least.name)
end

return report
