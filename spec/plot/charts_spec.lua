local grain = require "grain"
local system = require "spec.support.system"

local plot = grain.plot
local NAN, HUGE = 0 / 0, math.huge
local SMALL = { width = 30, height = 5, color = false }

local function count(text, pattern)
   return select(2, text:gsub(pattern, ""))
end

--- The values that a linear axis of an SVG puts at some heights, going by its first and last labels.
local function y_scale(svg)
   local ticks = {}
   for y, label in svg:gmatch('text%-anchor="end" x="[%d.]+" y="([%d.]+)">([^<]+)') do
      ticks[#ticks + 1] = { y = tonumber(y), value = tonumber(label) }
   end
   local a, b = ticks[1], ticks[#ticks]
   return function(y)
      return a.value + (y - a.y) * (b.value - a.value) / (b.y - a.y)
   end
end

--- The values at the vertices of the first line.
local function drawn_values(figure)
   local svg, values = figure:svg(), {}
   local value_at = y_scale(svg)
   for y in svg:match('<path d="([^"]*)" fill="none" stroke="#2f74c0"'):gmatch(" ([%d.]+)") do
      values[#values + 1] = value_at(y)
   end
   return values
end

local function bar_counts(figure)
   local svg, counts = figure:svg(), {}
   local value_at = y_scale(svg)
   for y in svg:gmatch('<rect height="[%d.]+" width="[%d.]+" x="[%d.]+" y="([%d.]+)"') do
      counts[#counts + 1] = value_at(y)
   end
   return counts
end

describe("plot.line", function()
   it("puts each value at its height", function()
      assert.close({ 3, -1, 0.5 }, drawn_values(plot.line({ 3, -1, 0.5 })), 0.01)
      assert.close({ 3, -1 }, drawn_values(plot.line(grain.tensor({ 5, 9 }), grain.tensor({ 3, -1 }))), 0.01)
      local text = plot.line({ 0, 1, 1, 2 }, { title = "t" }):text(SMALL)
      assert.matches("^t\n2 ┤ +[^ ]+\n", text)
      assert.matches("\n1 ┤ +[^ ]*" .. ("⠤"):rep(8), text)
      assert.matches("\n0 ┤[^ ]+\n  └┬[^\n]*┬\n   1 +2 +3 +4$", text)
   end)

   it("takes several series by name, position or column, and tensors that record gradients", function()
      local one = grain.ones(1, { requires_grad = true })
      assert.matches(
         "⠒⠒ a   oo b$",
         plot.line({ 1, 2 }, { b = { 1, 2 }, a = { one, 2 * one } }):text(SMALL)
      )
      assert.matches("⠒⠒ 1   oo 2$", plot.line({ { 1, 2 }, grain.rand(3) }):text(SMALL))
      assert.matches("⠒⠒ p   oo q$", plot.line(grain.rand(5, 2), { names = { "p", "q" } }):text(SMALL))
   end)

   it("leaves gaps for what it cannot show, and says so", function()
      local svg = plot.line({ 1, 2, NAN, 4, 5, HUGE, -1, 3 }, { log_y = true }):svg()
      assert.equal(3, count(svg:match('<path d="([^"]*)" fill="none" stroke="#2f74c0"'), "M"))
      assert.matches("3 of 8 not finite or off the scale", svg, 1, true)
      assert.close({ 1, 2 }, drawn_values(plot.line({ 1, 2, 9 }, { y_range = { 0, 2 } })), 0.01)
   end)

   it("spaces a logarithmic axis by powers of ten", function()
      local text = plot.line({ 1, 0.1, 0.01 }, { log_y = true }):text(SMALL)
      assert.matches("^ +1 ┤[^\n]+\n +│[^\n]+\n 0.1 ┤[^\n]+\n +│[^\n]+\n0.01 ┤", text)
   end)

   it("thins a huge series without losing a spike", function()
      local y = grain.rand(1e6)
      y[123457], y[654321] = 9, -4
      local values = drawn_values(plot.line(y))
      assert.is_true(#values < 3000)
      assert.close({ -4, 9 }, { math.min(unpack(values)), math.max(unpack(values)) }, 0.01)
      assert.is_true(#plot.line(grain.rand(1e5), grain.rand(1e5)):svg() < 4e5)
   end)

   it("names what is wrong with its arguments", function()
      assert.raises("2 values of x but 3 of y", plot.line, { 1, 2 }, { 1, 2, 3 })
      assert.raises("did you mean 'title'", plot.line, { 1 }, { titel = "a" })
      assert.raises("'y' must be a tensor or a list of numbers, not nil", plot.line)
      assert.raises('must hold numbers, but has "a" at 2', plot.line, { 1, "a" })
      assert.raises("must be a vector, not of shape 2x2x2", plot.line, grain.rand(2, 2, 2))
      assert.raises("101 series are more than the limit", plot.line, grain.rand(2, 101))
      assert.raises("options go in a table of their own", plot.line, { 1, title = "a" })
      assert.raises("must be above 0", plot.line, { 1 }, { log_y = true, y_range = { 0, 1 } })
   end)
end)

describe("plot.scatter", function()
   it("gives each class a colour and a name", function()
      local points = grain.tensor({ { 0, 5 }, { 1, 7 }, { 2, 6 } })
      local svg = plot.scatter(points, { labels = grain.tensor({ 1, 0, 1 }), names = { "cat", "dog" } }):svg()
      assert.matches(">cat<.*>dog<", svg)
      local value_at, found = y_scale(svg), {}
      for y in svg:match('<g fill="#f08a24".-</g>'):gmatch('cy="([%d.]+)"') do
         found[#found + 1] = value_at(y)
      end
      assert.close({ 5, 6 }, found, 0.01)
      assert.raises("'labels' must have 3 values, not 1", plot.scatter, points, { labels = { "a" } })
      assert.raises("must have two columns", plot.scatter, { 1, 2 })
   end)

   it("draws a huge cloud with one dot for each place", function()
      assert.is_true(count(plot.scatter(grain.randn(3e5, 2)):svg(), "<circle") < 30000)
   end)
end)

describe("plot.histogram", function()
   it("counts into equal bins, the last holding its upper edge", function()
      assert.close({ 2, 1, 3 }, bar_counts(plot.histogram({ 0, 0.9, 1, 2, 2.5, 3, NAN }, { bins = 3 })), 0.01)
      assert.close(
         { 1, 2 },
         bar_counts(plot.histogram({ -1, 0.1, 0.6, 0.7 }, { bins = 2, range = { 0, 1 } })),
         0.01
      )
   end)

   it("gives whole numbers a bar each", function()
      local expected = [[
2 ┤         █████████
  │         █████████
1 ┤███████████████████████████
  │███████████████████████████
0 └────┬────────┬────────┬────
       1        2        3]]
      assert.equal(expected, plot.histogram(grain.tensor({ { 1, 2 }, { 2, 3 } })):text(SMALL))
   end)
end)

describe("every chart", function()
   it("stays on its page, whatever the data", function()
      local values =
         { 0, 1, -1, 1 + 2 ^ -52, 5e-324, 1e-305, 1e-9, 123456.789, 2 ^ 53, 1.79e308, -1.79e308, NAN, HUGE }
      local function check(figure, data)
         local svg, shown = figure:svg(), table.concat(data, ", ")
         assert.is_nil(svg:find("[^%a]nan") or svg:find("[^%a]inf"), shown)
         for number in svg:gmatch(' c?[xy]%d?="([^"]+)"') do
            assert(tonumber(number) >= 0 and tonumber(number) <= 640, shown)
         end
         for line in figure:text(SMALL):gmatch("[^\n]+") do
            assert(count(line, "[^\128-\191]") <= 30, shown)
         end
      end
      for i = 0, #values do
         for j = i, #values do
            local data = { values[j], values[i] }
            for _, log in ipairs({ false, true }) do
               check(plot.line(data, { log_y = log }), data)
               check(plot.scatter(data, data, { log_x = log }), data)
               check(plot.histogram(data, { log_y = log }), data)
            end
         end
      end
      assert.matches("(no data)", tostring(plot.line({})), 1, true)
   end)
end)

describe("a line's second argument", function()
   it("is the options if its only table is a misspelt range", function()
      assert.raises("did you mean 'y_range'", plot.line, { 1, 2, 3 }, { title = "t", y_rnage = { 0, 1 } })
      assert.close({ 5, 7 }, drawn_values(plot.line({ 1, 2 }, { a = { 5, 7 } })), 0.01)
   end)
end)

describe("a history", function()
   local history = require("grain.train.history")({
      { epoch = 1, loss = 4, val_loss = 5, accuracy = 0.5, seconds = 9, matrix = {} },
      { epoch = 2, loss = 2, val_loss = 3, accuracy = 0.75, seconds = 9, matrix = {} },
   })

   it("draws the loss and then each metric", function()
      local titles = {}
      for title in history:plot({ title = "run" }):svg():gmatch('font%-weight="bold"[^>]*>([^<]*)') do
         titles[#titles + 1] = title
      end
      assert.same({ "loss", "accuracy", "run" }, titles)
      assert.matches("training   oo validation", history:plot():text({ color = false }), 1, true)
      assert.close({ 4, 2 }, drawn_values(history:plot({ columns = { "loss" } })), 0.01)
      assert.raises("unknown column 'los'", history.plot, history, { columns = { "los" } })
      assert.matches("no data", tostring(require("grain.train.history")({}):plot()))
   end)
end)

describe("a figure", function()
   it("lets no text become markup or a terminal's command", function()
      local bad = '<a b="c">&\27[2J\255\n'
      local figure = plot.line({ [bad] = { 1, 2 } }, { title = bad, x_label = bad, y_label = bad })
      assert.equal(4, count(figure:svg(), ">&lt;a b=&quot;c&quot;&gt;&amp;\\027%[2J\\255 <"))
      assert.is_nil(figure:text({ color = false }):find("[\27\255]"))
   end)

   it("saves as SVG or text", function()
      local figure, folder = plot.line({ 1, 2 }), system.folder()
      figure:save(folder .. "/a.svg", { width = 300 }):save(folder .. "/a.txt", { width = 30, height = 5 })
      assert.matches('^<svg [^>]* width="300"', system.read(folder .. "/a.svg"))
      assert.equal(figure:text(SMALL) .. "\n", system.read(folder .. "/a.txt"))
      assert.raises("must end in .png, .svg or .txt", figure.save, figure, folder .. "/a.pdf")
      assert.raises("No such file", figure.save, figure, folder .. "/absent/a.svg")
   end)

   it("prints in colour only on a terminal, and not under NO_COLOR", function()
      local command = system.lua("print(grain.plot.line({ 1, 2 }))")
      local on_terminal = ("TERM=xterm script -qec %s /dev/null </dev/null"):format(system.quote(command))
      for prefix, coloured in pairs({
         [command] = false,
         ["NO_COLOR= " .. on_terminal] = true,
         ["NO_COLOR=1 " .. on_terminal] = false,
      }) do
         local output = system.run(prefix)
         assert.matches("┤", output, 1, true)
         assert.equal(coloured, output:find("\27[", 1, true) ~= nil)
      end
   end)
end)
