-- The chart of step times: a panel of bars for each workload, each on its own scale from zero.

local report = require "lib.report"

local COLUMNS, MARGIN, TOP, PANEL, LABELS, BARS, PITCH = 3, 20, 70, 300, 104, 140, 20
local OURS, THEIRS = "#2166ac", "#b5b5b5"

---@param title string
---@param subtitle string
---@param panels { name: string, [integer]: { label: string, seconds: number, ours: boolean? } }[]
---@return string svg
return function(title, subtitle, panels)
   local lines = {}
   local function add(format, ...)
      lines[#lines + 1] = format:format(...)
   end
   local function text(x, y, style, content)
      add('<text x="%g" y="%g" %s>%s</text>', x, y, style, (content:gsub("&", "&amp;"):gsub("<", "&lt;")))
   end

   local panel_height = (#panels[1] + 2) * PITCH
   local width, height = MARGIN + COLUMNS * PANEL, TOP + math.ceil(#panels / COLUMNS) * panel_height
   add('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%d">', width, height, width)
   add('<rect width="%d" height="%d" fill="white"/>', width, height)
   add('<g font-family="sans-serif" font-size="12" fill="#222">')
   text(MARGIN, 28, 'font-size="16" font-weight="bold"', title)
   text(MARGIN, 47, 'fill="#666"', subtitle)
   for i, panel in ipairs(panels) do
      local x = MARGIN + (i - 1) % COLUMNS * PANEL + LABELS
      local y, longest = TOP + math.floor((i - 1) / COLUMNS) * panel_height, 0
      for _, bar in ipairs(panel) do
         longest = math.max(longest, bar.seconds)
      end
      text(x, y + 12, 'font-size="14" font-weight="bold"', panel.name)
      for _, bar in ipairs(panel) do
         local length = BARS * bar.seconds / longest
         y = y + PITCH
         text(x - 6, y + 12, 'text-anchor="end"', bar.label)
         add(
            '<rect x="%g" y="%g" width="%.1f" height="15" fill="%s"/>',
            x,
            y,
            length,
            bar.ours and OURS or THEIRS
         )
         text(x + math.ceil(length) + 5, y + 12, 'fill="#444"', report.milliseconds(bar.seconds))
      end
   end
   add("</g>\n</svg>\n")
   return table.concat(lines, "\n")
end
