-- What the specs of the manual read from a Markdown file.

local system = require "spec.support.system"

local markdown = {}

--- The anchor that GitHub gives a heading.
local function anchor_of(heading)
   return (heading:lower():gsub("%[(.-)%]%b()", "%1"):gsub("[^%w_ \128-\255-]", ""):gsub(" ", "-"))
end

--- Returns the page's `anchors`, as a set; its `links`, each { line, target }; and its fenced `blocks`, each
--- { line, language, needs, lines }, where `line` is that of the opening fence.
function markdown.read(path)
   local page, number, repeats = { anchors = {}, links = {}, blocks = {} }, 0, {}
   local block, previous = nil, ""
   for line in (system.read(path) .. "\n"):gmatch("(.-)\n") do
      number = number + 1
      local fence, heading = line:match("^%s*```%s*(%S*)"), line:match("^#+ (.*)")
      if block and fence then
         block = nil
      elseif block then
         table.insert(block.lines, line)
      elseif fence then
         block = { line = number, language = fence, needs = previous:match("<!%-%-%s*needs:%s*(.-)%s*%-%->") }
         block.lines = {}
         table.insert(page.blocks, block)
      else
         if heading then
            local anchor = anchor_of(heading)
            page.anchors[repeats[anchor] and anchor .. "-" .. repeats[anchor] or anchor] = true
            repeats[anchor] = (repeats[anchor] or 0) + 1
         end
         for target in line:gsub("`[^`]*`", ""):gmatch("%]%((.-)%)") do
            table.insert(page.links, { line = number, target = target })
         end
      end
      previous = line
   end
   assert(not block, path .. ": a block of code is never closed")
   return page
end

return markdown
