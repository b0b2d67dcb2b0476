-- Turns the lines of gpu_step.lua and gpu_step.py, on standard input, into a table.
-- Usage: luajit gpu_table.lua WORKLOAD...

local times = {}
for line in io.lines() do
   local name, way, milliseconds = line:match("^(%w+)%s+(%S+)%s+([%d.e+-]+)")
   times[name and name .. " " .. way or ""] = tonumber(milliseconds or "")
end

local ROW = "%-9s %9s %9s %9s %9s %14s %9s %10s"
print(("%-9s %19s %34s %20s"):format("ms/step", "grain", "PyTorch", "speed-up of compiled"))
print(ROW:format("", "eager", "compiled", "eager", "graphs", "torch.compile", "vs eager", "vs graphs"))
for _, name in ipairs(arg) do
   local cells, compiled = { name }, times[name .. " compiled"]
   for _, way in ipairs({ "grain", "compiled", "eager", "graphs", "torch.compile" }) do
      local time = times[name .. " " .. way]
      cells[#cells + 1] = time and ("%.4g"):format(time) or "-"
   end
   for _, way in ipairs({ "eager", "graphs" }) do
      local time = times[name .. " " .. way]
      cells[#cells + 1] = time and compiled and ("%.2f"):format(time / compiled) or "-"
   end
   print(ROW:format(unpack(cells)))
end
