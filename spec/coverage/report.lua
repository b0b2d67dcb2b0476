-- Prints what scripts/pytorch-coverage reports.

local manual = require("spec.support.system").read("docs/from-pytorch.md"):match("## What grain lacks.*")

local same, renamed, all, unexplained = 0, 0, 0, {}
for _, group in ipairs(dofile("spec/coverage/coverage.lua")()) do
   local present = #group.same + #group.renamed
   local lacks = group.missing[1] and "  lacks " .. table.concat(group.missing, " ") or ""
   print(("%-26s%3d of %3d%s"):format(group.title, present, present + #group.missing, lacks))
   same, renamed, all = same + #group.same, renamed + #group.renamed, all + present + #group.missing
   for _, name in ipairs(group.missing) do
      unexplained[#unexplained + 1] = not manual:find("`" .. name .. "`", 1, true) and name or nil
   end
end
local share = (same + renamed) / all
local summary = "%d of %d are present (%.1f%%), %d of them under another name"
print(summary:format(same + renamed, all, 100 * share, renamed))
if unexplained[1] then
   print("docs/from-pytorch.md gives no reason for " .. table.concat(unexplained, " "))
end
os.exit(share >= 0.9 and not unexplained[1] and 0 or 1)
