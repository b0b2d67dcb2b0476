-- Prints what scripts/pytorch-coverage reports.

local same, renamed, all = 0, 0, 0
for _, group in ipairs(dofile("spec/coverage/coverage.lua")()) do
   local present = #group.same + #group.renamed
   local lacks = group.missing[1] and "  lacks " .. table.concat(group.missing, " ") or ""
   print(("%-26s%3d of %3d%s"):format(group.title, present, present + #group.missing, lacks))
   same, renamed, all = same + #group.same, renamed + #group.renamed, all + present + #group.missing
end
local summary = "%d of %d are present (%.1f%%), %d of them under another name"
print(summary:format(same + renamed, all, 100 * (same + renamed) / all, renamed))
