-- Figures, and a script's flags.
-- luacheck: no max line length

return {
   title = "Plots and flags",
   holds = "Figures for the terminal, SVG and PNG, and command-line flags",
   guide = "plots.md",
   {
      of = "grain.plot",
      text = "Figures, which print in the terminal and save as SVG or PNG.",
      entries = {
         line = 'print(grain.plot.line(x, { exp = x:exp(), square = x ^ 2 }, { title = "Growth" }))',
         scatter = "print(grain.plot.scatter(x, y, { labels = labels }))",
         histogram = "print(grain.plot.histogram(grain.randn(1000), { bins = 20 }))",
         image_grid = "print(grain.plot.image_grid(images))",
         confusion_matrix = "print(grain.plot.confusion_matrix(a, { normalize = true }))",
      },
   },
   {
      class = "Figure",
      sample = "grain.plot.line(y)",
      text = "The result of each function of `grain.plot`.",
      entries = {
         text = "print(grain.plot.line(y):text({ width = 40, height = 8 }))",
         svg = "local document = grain.plot.line(y):svg({ width = 400 })",
         png = "local bytes = grain.plot.line(y):png({ scale = 1 })",
         save = 'grain.plot.line(y):save("line.svg");',
      },
   },
   {
      class = "History",
      sample = "history",
      text = "The result of `fit`: a list with a row for each epoch.",
      entries = { plot = "print(history:plot())" },
   },
   {
      title = "Flags",
      of = "grain",
      entries = {
         options = {
            'grain.options({ lr = 0.1, epochs = { default = 5, type = "integer" } }, { "--lr", "0.5" })',
            inner = { "a flag", who = "epochs" },
         },
      },
   },
}
