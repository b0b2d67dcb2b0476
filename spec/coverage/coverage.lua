-- Looks for each of PyTorch's common functions, as pytorch.txt lists them, in grain.

local grain = require "grain"

local ROOTS = { grain = grain, x = grain.zeros(1), model = grain.chain.Identity() }

--- Where the names of each of PyTorch's prefixes are, if not in `grain` itself.
local HOMES = {
   ["torch.Tensor."] = "x.",
   ["torch.fft."] = "grain.fft.",
   ["torch.linalg."] = "grain.linalg.",
   ["torch.nn.init."] = "grain.init.",
   ["torch.distributions."] = "grain.distributions.",
}

local function lines_of(name)
   local lines = {}
   for line in io.lines("spec/coverage/" .. name) do
      lines[#lines + 1] = line:match("^[^#].*")
   end
   return ipairs(lines)
end

--- Reading a name of PyTorch's that grain lacks may raise.
local function exists(path)
   local ok, value = pcall(function()
      local found = ROOTS
      for key in path:gmatch("[^.]+") do
         found = found[key]
      end
      return found
   end)
   return ok and value ~= nil
end

local spellings = {}
for _, line in lines_of("spellings.txt") do
   local name, path = line:match("(%S+)%s+(%S+)")
   spellings[name] = path
end

--- A list of groups. Each has a `title`, and lists of the names that are the `same`, `renamed` or `missing`.
return function()
   local groups, prefix = {}, nil
   for _, line in lines_of("pytorch.txt") do
      if line:find("^%[") then
         prefix = line:match("%[(.-)%]")
         groups[#groups + 1] = { title = line:match("%] (.*)"), same = {}, renamed = {}, missing = {} }
      end
      for name in (line:find("^%[") and "" or line):gmatch("%S+") do
         local short, spelling = name:match("[^.]+$"), spellings[prefix .. name]
         -- An initialiser works in place without an underscore.
         local own = (HOMES[prefix] or "grain.") .. (prefix:find("init") and short:gsub("_$", "") or short)
         local kind = not exists(spelling or own) and "missing" or spelling and "renamed" or "same"
         table.insert(groups[#groups][kind], name)
      end
   end
   return groups
end
