local grain = require "grain"

local SAMPLES = os.getenv("GRAIN_SAMPLES")

describe("real tables and texts", function()
   if not SAMPLES then
      pending("set GRAIN_SAMPLES to the folder of sample files")
      return
   end

   -- The rows, the columns, one column's sum, and the count of missing cells where there are any.
   for file, facts in pairs({
      ["winequality-red"] = { 1599, 12, "quality", 9012, {} },
      penguins = {
         344,
         8,
         "body_mass_g",
         1437000,
         { bill_length_mm = 2, bill_depth_mm = 2, flipper_length_mm = 2, body_mass_g = 2, sex = 11 },
      },
      penguins_raw = {
         344,
         17,
         "Body Mass (g)",
         1437000,
         {
            ["Culmen Length (mm)"] = 2,
            ["Culmen Depth (mm)"] = 2,
            ["Flipper Length (mm)"] = 2,
            ["Body Mass (g)"] = 2,
            Sex = 11,
            ["Delta 15 N (o/oo)"] = 14,
            ["Delta 13 C (o/oo)"] = 13,
            Comments = 290,
         },
      },
   }) do
      it(file .. ".csv has its published values", function()
         local frame, missing = grain.data.read_csv(("%s/csv/%s.csv"):format(SAMPLES, file)), {}
         for _, name in ipairs(frame.columns) do
            local count = frame:codes(name):eq(-1):sum():item()
            missing[name] = count > 0 and count or nil
         end
         local sum = frame:tensor(facts[3], { fill = 0 }):sum():item()
         assert.same(facts, { frame.rows, #frame.columns, facts[3], sum, missing })
      end)
   end

   it("winequality-red.csv has its names, without their quotes", function()
      assert.equal(
         "fixed acidity,volatile acidity,citric acid,residual sugar,chlorides,free sulfur dioxide,"
            .. "total sulfur dioxide,density,pH,sulphates,alcohol,quality",
         table.concat(grain.data.read_csv(SAMPLES .. "/csv/winequality-red.csv").columns, ",")
      )
   end)

   it("tinyshakespeare.txt has 65 distinct bytes", function()
      local bytes = grain.data.read_bytes(SAMPLES .. "/text/tinyshakespeare.txt")
      assert.same({ 1115394, 65 }, { bytes:numel(), bytes:to("int64"):bincount():gt(0):sum():item() })
   end)
end)
